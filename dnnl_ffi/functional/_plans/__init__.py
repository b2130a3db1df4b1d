"""The planners. A plan is a chain of fast kernels for one problem: it is worked out once, and then only replayed."""
