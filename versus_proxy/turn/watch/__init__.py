"""Reads one generation as it streams, and decides what the client sees of it."""
