"""Recordings: their format, and writing, matching and verifying them."""
