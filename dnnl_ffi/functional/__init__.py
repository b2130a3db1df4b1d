"""Array functions: NumPy in, NumPy out, in PyTorch's and NumPy's conventions."""
