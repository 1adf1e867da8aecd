"""Pure translation between the APIs that clients speak and Ollama's native chat."""
