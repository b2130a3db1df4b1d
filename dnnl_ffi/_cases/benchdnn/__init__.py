"""benchdnn's drivers. Each is declared once, as a list of parts that both read a line and write one."""

from dnnl_ffi._cases.benchdnn import recurrent, unweighted, weighted
from dnnl_ffi._cases.benchdnn.parts import Part

DRIVERS: dict[str, list[Part]] = {**unweighted.DRIVERS, **weighted.DRIVERS, "rnn": recurrent.PARTS}
