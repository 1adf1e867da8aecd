"""HTTP only: the route table, admission, the reply writer, pass-through and replay."""
