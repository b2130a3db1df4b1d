"""Tools for looking at what a kernel does: its timing, and the library's log."""
