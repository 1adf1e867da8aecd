"""What a turn does after a generation that was of no use."""
