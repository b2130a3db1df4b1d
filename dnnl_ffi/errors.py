"""Every error and warning that the package raises."""


class Error(Exception):
    """The base of every error that dnnl_ffi raises.

    >>> try:
    ...     dnnl.MemoryDesc((2, 3), "f32", "nchw")
    ... except dnnl.Error as error:
    ...     print(type(error).__name__)
    ArgumentError
    """


class ArgumentError(Error, ValueError):
    """An argument has a value, shape or layout that cannot work. The message names it.

    >>> issubclass(dnnl.ArgumentError, ValueError)
    True
    """


class ArgumentTypeError(Error, TypeError):
    """An argument has the wrong Python type or data type. The message gives the conversion.

    >>> issubclass(dnnl.ArgumentTypeError, TypeError)
    True
    """


class UnimplementedError(Error, NotImplementedError):
    """The request is valid, but this build has no kernel for it on this CPU.

    >>> issubclass(dnnl.UnimplementedError, NotImplementedError)
    True
    """


class MissingSymbolError(UnimplementedError, AttributeError):
    """The build lacks a C function or constant. It is an AttributeError, so that `hasattr(library.c, name)` works."""


class LibraryFailure(Error):
    """The library accepted a request, and then reported that it could not compile or run it."""


class DefectError(Error):
    """The build is known to crash on this valid request, or has no right kernel for an array function.

    The message names the defect, or says how to report a new one.

    >>> issubclass(dnnl.DefectError, dnnl.Error)
    True
    """


class LoadError(Error, OSError):
    """A library cannot be opened. The message says why, and what to do.

    >>> issubclass(dnnl.LoadError, OSError)
    True
    """


class OutOfMemoryError(Error, MemoryError):
    """A buffer cannot be allocated.

    >>> issubclass(dnnl.OutOfMemoryError, MemoryError)
    True
    """


class DefectWarning(UserWarning):
    """The build is known to give wrong results for this primitive, or an array function replaced a wrong kernel.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", dnnl.DefectWarning)  # refuse rather than warn
    """


class SlowKernelWarning(UserWarning):
    """A large problem has landed on one of oneDNN's slow reference kernels.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", dnnl.SlowKernelWarning)
    """
