"""Helpers that know nothing of oneDNN: argument checks, files, progress and tables."""
