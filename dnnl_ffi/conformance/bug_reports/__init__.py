"""Turn a failure into a report for the vendor's tracker, with a standalone C program that shows it.

`report` is the way in. In a worker, `program` sets the case up while `calls` records what that asks of the C API, and
then prints those calls among the C functions of `helpers`.
"""
