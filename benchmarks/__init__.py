"""The measurements behind README.md in this folder."""
