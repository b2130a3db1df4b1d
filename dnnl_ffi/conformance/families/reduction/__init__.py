"""The nine reductions."""
