"""Episodes over HTTP: the server, its call cache and its client."""
