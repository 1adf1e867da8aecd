"""llama.cpp's own server as the upstream."""
