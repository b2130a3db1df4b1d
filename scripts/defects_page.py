"""Rewrite the tables of docs/defects.md from the defects' records and witnesses: `python -m scripts.defects_page`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from acl_ffi.operators.known import DEFECTS as OPERATOR_DEFECTS
from acl_ffi.operators.pooling.defects import DEFECTS as ACL_DEFECTS
from dnnl_ffi.conformance.families.acl_operators.witnesses import WITNESSES as OPERATOR_WITNESSES
from dnnl_ffi.conformance.families.acl_pooling.witnesses import WITNESSES as ACL_WITNESSES
from dnnl_ffi.conformance.families.known import WITNESSES
from dnnl_ffi.conformance.families.shared.witness import Cpu, Witness
from dnnl_ffi.defects import DEFECTS, Defect

PAGE = Path(__file__).parent.parent / "docs/defects.md"
SECTIONS = ("dispatched", "latest", "older", "undocumented", "intended")
LATEST = (3, 13, 4)
# The defects that a case has shown on a dispatched kernel of that release. `conform --dispatched-only` lists them.
DISPATCHED = set(
    """
    augru-attention-layout augru-backward-gradient batch-normalization-gaps bias-gaps binary-column-major-post-op
    binary-division-padding binary-int8-tail binary-last-axis-post-op binary-mixed-layouts binary-mixed-layouts-post-op
    binary-two-row-post-ops binary-u8-comparison binary-unit-strides convolution-backward-long-stride
    convolution-backward-strided-copy convolution-batch-gaps convolution-depthwise-padding
    convolution-single-image-groups deconvolution-empty deconvolution-gaps deconvolution-row-compensation
    deconvolution-uneven-width dropout-four-at-a-time eltwise-integer-padding eltwise-many-dims gemm-post-op-tail
    group-normalization-2d gru-backward-scratchpad inner-product-backward-column-major inner-product-feature-order
    int8-gemm-backward-layout layer-normalization-post-op-offset layer-normalization-row-post-op
    layer-normalization-strides lbr-augru-brgemm-attention lbr-augru-empty lrn-backward-channel-tail lrn-backward-layout
    lrn-backward-small-window matmul-batch-long-sum matmul-column-gaps matmul-dst-scales-first matmul-mx-overflow
    matmul-permuted-post-op matmul-post-op-layout matmul-run-time-post-op matmul-unit-batch-weights
    matmul-zero-point-column-groups matmul-zero-point-s32 next-impl-repeats pooling-backward-gaps pooling-empty-output
    pooling-max-starts-at-dst pooling-row-major-post-op post-op-one-pixel prelu-backward-empty prelu-backward-layout
    prelu-backward-unwritten prelu-narrow-block prelu-one-element-stride prelu-weights-register reorder-16-bit-overflow
    reorder-sum-dst-scale reorder-tile-zero-points reorder-transpose-gaps resampling-block-post-op
    resampling-one-pixel-post-op resampling-unit-width rms-norm-backward rnn-backward-no-state rnn-backward-src-layout
    rnn-empty rnn-projection-transpose select-condition-layout softmax-backward-layout softmax-backward-padding
    softmax-column-major-post-op softmax-comparison-tail softmax-int8-padding softmax-select-operand softmax-unit-axis
    submemory-offset
    """.split()  # noqa: SIM905
)
CPU_NAMES = {
    Cpu.X86: "x86",
    Cpu.AVX2: "AVX2",
    Cpu.AVX512: "AVX-512",
    Cpu.NEON: "NEON",
    Cpu.SVE: "SVE",
    Cpu.SVE_128: "SVE-128",
    Cpu.SVE_256: "SVE-256",
    Cpu.SVE_512: "SVE-512",
    Cpu.ACL: "aarch64 with ACL",
}


def builds(defect: Defect) -> str:
    """Its range of versions in words, such as "from 2.5, before 3.2". A bound that excludes nothing is left out."""
    since, before = (".".join(map(str, version)) for version in (defect._when.since, defect._when.before))
    bounds = [f"from {since}"] * (since != "2") + [f"before {before}"] * (before != "4")
    return ", ".join(bounds) or "all"


def cpus(witness: Witness) -> str:
    return CPU_NAMES.get(witness.cpus) or ", ".join(name for cpu, name in CPU_NAMES.items() if cpu in witness.cpus)


def case_and_options(witness: Witness) -> str:
    options = {"--isa": witness.isa, "--threads": witness.threads}
    return " ".join([witness.case.id, *(f"{name} {value}" for name, value in options.items() if value)])


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [columns, ["---"] * len(columns), *sorted(rows)])


def section(defect: Defect) -> str:
    if defect.kind != "defect":
        return defect.kind
    return "dispatched" if defect.id in DISPATCHED else "latest" if defect._when.has_build(LATEST) else "older"


def onednn_table(name: str) -> str:
    rows = [
        (
            f"`{defect.id}`",
            defect.summary,
            *filter(None, [defect.basis]),
            builds(defect),
            cpus(WITNESSES[defect.id]),
            f"`{case_and_options(WITNESSES[defect.id])}`",
        )
        for defect in DEFECTS
        if section(defect) == name
    ]
    is_defect = name not in ("undocumented", "intended")
    what = ["what goes wrong"] if is_defect else ["what happens", "why it is no defect"]
    return table(("id", *what, "builds", "CPUs", "case"), rows)


def acl_table() -> str:
    rows = [
        (f"`{defect.id}`", defect.effect, ", ".join(defect.builds), f"`{ACL_WITNESSES[defect.id].cases[0].id}`")
        for defect in ACL_DEFECTS
    ] + [
        (f"`{name}`", defect.effect, ", ".join(defect.builds), f"`{OPERATOR_WITNESSES[name].id}`")
        for name, defect in OPERATOR_DEFECTS.items()
    ]
    return table(("id", "what goes wrong", "builds", "case"), rows)


def with_fresh_tables(text: str) -> str:
    fresh = iter([*map(onednn_table, SECTIONS), acl_table()])
    return re.sub(r"(?m)^\| id \|.*\n(\|.*\n)*", lambda _: next(fresh), text)


if __name__ == "__main__":
    PAGE.write_text(with_fresh_tables(PAGE.read_text("utf-8")), "utf-8")
