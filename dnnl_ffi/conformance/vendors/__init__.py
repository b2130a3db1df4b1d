"""How a worker runs one case on each vendor's library."""
