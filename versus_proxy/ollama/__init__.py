"""Everything that talks to Ollama, and what we remember about its models."""
