"""A real Ollama with tiny models, for tests and benchmarks."""
