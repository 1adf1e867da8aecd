"""The one reading of a history: its steps, who said what, and which files were touched. It changes nothing."""
