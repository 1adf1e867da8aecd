"""Pure token counting: a vocabulary in, a counter out."""
