"""Finding tool calls in what a model wrote, and checking them against the tools on offer. All of it is pure."""
