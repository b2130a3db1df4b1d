"""Export arrays by DLPack, including those of the types that DLPack has and NumPy itself lacks."""

from __future__ import annotations

import ctypes
from typing import Any

from dnnl_ffi._core.arrays import Array

_TYPE_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12, "float8_e8m0fnu": 14}  # DLDataTypeCode
# By the capsule's name, where its struct has `dl_tensor.dtype.code` on a 64-bit machine.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(array: Array, options: dict[str, Any]) -> Any:
    """`array.__dlpack__(**options)`. NumPy exports such a type as integers, and the capsule is then relabelled."""
    code = _TYPE_CODES.get(array.dtype.name)
    if code is None:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    name = _capsule_name(capsule)
    ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name]).value = code
    return capsule
