"""How large a prompt is, and what the server's own counts teach us."""
