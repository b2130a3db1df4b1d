"""Readers of oneDNN's text formats: verbose logs, and benchdnn's command lines. They load no library."""
