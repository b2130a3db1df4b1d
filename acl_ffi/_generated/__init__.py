"""Written by build_ffi.py from _shim/shim.h."""
