x-window: &window
  OLLAMA_CONTEXT_LENGTH: ${OLLAMA_CONTEXT_LENGTH:-32768}

services:
  ollama:
    image: ollama/ollama:${OLLAMA_VERSION:-0.33.0}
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
      OLLAMA_MODELS: /ollama/models
    ports:
      - 127.0.0.1:11435:11435
    volumes:
      # A folder, since a mounted file goes stale when an editor replaces it.
      - ./config:/home/versus/.config/versus-proxy:ro
      - state:/state
      - recordings:/recordings
      # For the tokenizers that no route of Ollama serves.
      - models:/ollama:ro
    depends_on:
      - ollama
    restart: unless-stopped

volumes:
  models:
  recordings:
  state:
