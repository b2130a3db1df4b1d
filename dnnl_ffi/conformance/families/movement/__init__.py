"""Reorder, concat, shuffle and resampling."""
