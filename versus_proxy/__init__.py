"""A reverse proxy that stops Ollama from silently losing long conversations."""
