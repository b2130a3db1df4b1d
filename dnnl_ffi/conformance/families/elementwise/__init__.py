"""Eltwise, binary, PReLU and sum."""
