"""What every operator needs: the choice of backend, the shim and its build, tensors, windows and threads."""
