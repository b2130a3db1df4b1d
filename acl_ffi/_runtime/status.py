"""What `validate` answers."""

from __future__ import annotations

from dataclasses import dataclass

from acl_ffi._arguments import as_instance
from acl_ffi._errors import ArgumentError


@dataclass(frozen=True)
class Status:
    """The verdict of `CpuPoolingKernel.validate`: true if all is well, else false with the reason.

    >>> bool(Status()), bool(Status("pool_size is 0"))
    (True, False)
    """

    error_description: str = ""

    def __post_init__(self) -> None:
        as_instance("error_description", self.error_description, str)

    def __bool__(self) -> bool:
        return not self.error_description

    def throw_if_error(self) -> None:
        """Raise the reason, if there is one, as an `Error` that is also a ValueError."""
        if not self:
            raise ArgumentError(self.error_description)
