"""Run seeded cases of misuse, and tell of each that gives neither a result nor a `dnnl_ffi.Error`.

    python -m tests.misuse LIBRARY FIRST COUNT [PATTERN]

A case is a short chain of calls. It depends only on its number and on PATTERN, which narrows the entries.
"""

import contextlib
import mmap
import os
import re
import signal
import sys
import traceback
import warnings

import dnnl_ffi as dnnl
from tests.misuse.dice import Dice
from tests.misuse.functions import CASES

PATIENCE = 20  # seconds of CPU for one case


def in_child(function, *arguments):
    """What ended the process that ran the function, or None if it returned."""
    if not (child := os.fork()):
        try:
            function(*arguments)
        except BaseException:
            print("".join(traceback.format_exc(-3)), end="", flush=True)
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return signal.Signals(-status).name if status < 0 else "an exception" if status else None


def tell(function, arguments):
    with contextlib.suppress(ValueError):  # an integer too long to print
        shown = " ".join(f"{arguments!a:.2000}".split())
        print(" ", getattr(function, "__name__", type(function).__name__), shown, flush=True)


def main(path, first, count, pattern=""):
    library = dnnl.load(path)
    warnings.simplefilter("ignore")
    names = sorted(name for name in CASES if re.search(pattern, name))
    tally = memoryview(mmap.mmap(-1, 24)).cast("q")  # shared with children: the current case, results, refusals

    def run(numbers, on_call=None):
        for number in numbers:
            tally[0] = number
            signal.setitimer(signal.ITIMER_PROF, PATIENCE)
            with Dice(number, library, on_call) as dice:
                try:
                    CASES[names[number % len(names)]](dice)
                    tally[1] += 1
                except dnnl.Error:
                    tally[2] += 1

    numbers = range(int(first), int(first) + int(count))
    while numbers and (fault := in_child(run, numbers)):
        print(f"FAULT case {tally[0]} {names[tally[0] % len(names)]}: {fault}", flush=True)
        if not in_child(run, [tally[0]], tell):
            print("  It passes alone, so an earlier case did the damage.", flush=True)
        numbers = range(tally[0] + 1, numbers.stop)
    print(f"{tally[1]} results, {tally[2]} refusals")


if __name__ == "__main__":
    main(*sys.argv[1:])
