"""Inner product and matmul."""
