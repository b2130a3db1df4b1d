"""Opens oneDNN as a build that cannot be forked, like a build of ACL with OpenMP."""

from dnnl_ffi.conformance.vendors.onednn import loading


def open_build(target):
    return loading.open_build(target)._replace(can_fork=False)
