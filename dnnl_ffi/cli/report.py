"""`dnnl-ffi report`."""

from __future__ import annotations

import argparse

from dnnl_ffi.cli._outputs import Judgement, add_outputs, delivering, require_outputs
from dnnl_ffi.conformance.report import merge
from dnnl_ffi.conformance.report.results import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is that of `conform` for the merged results."
    parser.add_argument("files", metavar="FILE", nargs="+", help="reports from `dnnl-ffi conform --json`, to merge")
    parser.add_argument("--baseline", metavar="FILE", help="an earlier report: show what changed since")
    add_outputs(parser)


def run(options: argparse.Namespace) -> int:
    require_outputs(options, [*options.files, *filter(None, [options.baseline])])
    judgement, results = Judgement(options), load(*options.files)
    changes = None if options.baseline is None else merge.compare(vars(load(options.baseline)), vars(results))
    with delivering(options) as outputs:
        outputs.add_conformance(results, judgement, changes)
    return int(bool(judgement.gate.objection(results)))
