import pytest

import dnnl_ffi as dnnl


@pytest.fixture
def use_threads(library):
    """Set the build's thread count for the rest of the test."""
    with dnnl.num_threads(dnnl.get_num_threads(library=library), library=library):
        yield lambda count: dnnl.set_num_threads(count, library=library)
