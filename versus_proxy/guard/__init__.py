"""Pure decisions about one chat: its window, its size, what to cut, and how its reply ends."""
