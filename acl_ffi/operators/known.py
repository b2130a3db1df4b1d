"""Every known defect of the operators other than 2-D pooling, for the manual and for reports."""

from typing import Any

from acl_ffi._runtime.problem import Defect
from acl_ffi.operators import activation, convolution, gemm, pooling3d, reduction, softmax

DEFECTS: dict[str, Defect[Any]] = {
    defect.id: defect
    for module in (gemm, convolution, pooling3d, softmax, reduction, activation)
    for defect in module.DEFECTS
}
