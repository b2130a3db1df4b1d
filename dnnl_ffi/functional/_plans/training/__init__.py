"""AUGRU for training: a forward pass that keeps its gates, and the gradient from them."""
