"""Choose cases, run them in worker processes, and judge what comes back."""
