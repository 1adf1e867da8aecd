x-window: &window
  OLLAMA_CONTEXT_LENGTH: ${OLLAMA_CONTEXT_LENGTH:-32768}

services:
  ollama:
    image: ollama/ollama
    environment: *window
    volumes:
      - models:/root/.ollama
    restart: unless-stopped
    # For an NVIDIA GPU:
    # gpus: all

  versus-proxy:
    build: .
    environment:
      <<: *window
      VERSUS_UPSTREAM: http://ollama:11434
      VERSUS_API_KEY: ${VERSUS_API_KEY:-}
    ports:
      - 127.0.0.1:11435:11435
    volumes:
      - state:/state
    depends_on:
      - ollama
    restart: unless-stopped

volumes:
  models:
  state:
