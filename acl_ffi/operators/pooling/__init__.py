"""2-D pooling.

`function` and `kernel` are the two public ways in. Both turn `attributes` into a `problem`, which has the shapes and
ACL's rules, and make a `plan` for it. A plan runs the NumPy `fallback`, or the `native` ACL with the remedies that the
table of `defects` calls for.
"""
