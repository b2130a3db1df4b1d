"""The Arm Compute Library. `vendor` is the `Vendor`, which runs a case through `pooling` or `operators`."""
