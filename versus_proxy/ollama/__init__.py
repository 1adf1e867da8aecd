"""Everything that talks to Ollama: its quirks, its error wordings and its versions."""
