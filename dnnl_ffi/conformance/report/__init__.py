"""The results of a run, and the forms in which they are stored and shown."""
