"""Written by build_ffi.py from _runtime/shim.h."""
