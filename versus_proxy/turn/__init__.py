"""One request of the client's, from its decision to its one ending. Knows no HTTP."""
