"""The process around a build: finding and opening its file, its threads, and signals. Nothing here imports NumPy."""
