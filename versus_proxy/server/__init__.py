"""The HTTP server: admission, the chat pipeline and pass-through."""
