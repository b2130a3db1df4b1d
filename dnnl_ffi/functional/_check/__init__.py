"""The first-call check: a sample of each new plan's result, computed again in float64 NumPy.

It finds wrong kernels that no list of defects has, on CPUs and builds that nobody has run.
"""
