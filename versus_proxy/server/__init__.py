"""HTTP only: the route table, admission, the serving of one request, and replay."""
