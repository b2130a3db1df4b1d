"""oneDNN's enums as symbols. Wherever one goes, its name as a string goes too.

>>> dnnl.MemoryDesc((2, 3), dnnl.enums.DataType.f32, dnnl.enums.FormatTag.ba) == dnnl.MemoryDesc((2, 3), "f32", "ba")
True
"""

from dnnl_ffi._generated.enums import (
    AccumulationMode,
    Algorithm,
    DataType,
    FormatKind,
    FpmathMode,
    NormalizationFlag,
    PrimitiveKind,
    PropKind,
    QuantizationMode,
    RnnDirection,
    RoundingMode,
)
from dnnl_ffi._generated.format_tags import FormatTag

__all__ = [
    "AccumulationMode",
    "Algorithm",
    "DataType",
    "FormatKind",
    "FormatTag",
    "FpmathMode",
    "NormalizationFlag",
    "PrimitiveKind",
    "PropKind",
    "QuantizationMode",
    "RnnDirection",
    "RoundingMode",
]
