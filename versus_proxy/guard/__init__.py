"""The decision about one chat: its window, its size, and whether it is sent as it is, trimmed or refused."""
