"""Ollama's own business: loading, its default window, checkpoints and split rules."""
