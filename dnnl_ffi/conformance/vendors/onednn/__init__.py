"""Test oneDNN. `vendor` is the way in: it lists a case's `kernels`, and gives each to a `trial`.

A trial computes the reference, runs the kernel through `execution`, and asks `labels` if a failure is a known defect.
"""
