"""Plans for pooling and its gradient. `pooler.py` is the way in."""
