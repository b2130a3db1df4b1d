"""Time dnnl-ffi beside its peers, and say which targets are met. Needs `pip install ".[peers,examples]"`."""

from __future__ import annotations

import argparse
import importlib
import platform
import statistics

import dnnl_ffi as dnnl
from benchmarks.harness import Case, Group, Target, measure

SIDE_BY_SIDE = ("core", "layers", "models", "networks", "training", "sweep", "acl")
ON_THEIR_OWN = ("first_call", "busy", "scaling", "acl_fallback", "conformance")


def run_group(group: Group, rounds: int, only: str) -> list[tuple[str, list[float]]]:
    """Print a group's times, and return each target's description with the ratio of each case."""
    ratios: list[list[tuple[float, str]]] = [[] for _ in group.targets]
    for case in group.cases:
        if only in f"{group.title} {case.name}":
            measure(case, rounds)
            print(f"{'' if ratios[0] else f'{chr(10)}{group.title}{chr(10)}'}  {case.name}: {_times(case)}", flush=True)
            for found, target in zip(ratios, group.targets, strict=True):
                found.append((case.speedup(target.ours, target.peers), case.name))
    return [_verdict(group, target, found) for target, found in zip(group.targets, ratios, strict=True) if found]


def _times(case: Case) -> str:
    return ", ".join(f"{name} {case.median(name) * 1e6:,.1f} ±{case.spread(name):.0%}" for name in case.seconds)


def _verdict(group: Group, target: Target, found: list[tuple[float, str]]) -> tuple[str, list[float]]:
    ratios, peers = [ratio for ratio, _ in found], " / ".join(target.peers)
    mean = statistics.geometric_mean(ratios)
    goal = f"; target {target.ratio:.2g}× {'met' if mean >= target.ratio else 'MISSED'}" if target.ratio else ""
    print(f"  => {target.ours}: {mean:.2f}× {peers}, from {min(ratios):.2f} to {max(ratios):.2f}{goal}")
    for ratio, name in sorted(found):
        if ratio < (target.floor or 0):
            print(f"     MISSED the floor of {target.floor:.2f}×: {ratio:.2f}× at {name}")
    return f"{group.title}{'' if target.ours == 'dnnl-ffi' else f', {target.ours}'}\nvs {peers}", ratios


def draw(results: list[tuple[str, list[float]]], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 0.8 + 0.42 * len(results)), layout="constrained")
    for row, (_, ratios) in enumerate(results):
        mean = statistics.geometric_mean(ratios)
        axes.plot(ratios, [row] * len(ratios), "o", color="tab:blue", alpha=0.35, markersize=4)
        axes.plot(mean, row, "|", color="black", markersize=14, markeredgewidth=2)
        axes.annotate(f"{mean:.2f}×", (1.01, row), xycoords=("axes fraction", "data"), va="center", fontsize=8)
    axes.axvline(1, color="tab:red", linewidth=1)
    axes.set(xscale="log", xlabel="times as fast as the faster peer (dots: problems; bar: geometric mean)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(results)), [label for label, _ in results], fontsize=8)
    axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(SIDE_BY_SIDE + ON_THEIR_OWN)} (default: all)")
    parser.add_argument("--only", default="", metavar="TEXT", help="the problems whose group or name has this text")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender (default: 7)")
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*SIDE_BY_SIDE, *ON_THEIR_OWN}:
        parser.error(f"there is no part {unknown.pop()}")
    import torch

    torch.set_num_threads(threads := dnnl.get_num_threads())
    library = dnnl.load()
    print(f"oneDNN {library.version} on {platform.machine()} {library.isa}, {threads} threads; median µs ± spread")
    results = []
    for part in options.parts or SIDE_BY_SIDE + ON_THEIR_OWN:
        module = importlib.import_module(f"benchmarks.{part}")
        if part in ON_THEIR_OWN:
            print()
            module.main()
        else:
            results += [row for group in module.groups() for row in run_group(group, options.rounds, options.only)]
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
