"""The server behind the proxy: what is asked of it, and what Ollama and llama.cpp's server have in common."""
