"""Speed beside PyTorch, ONNX Runtime and NumPy. Run `python -m benchmarks --help`."""
