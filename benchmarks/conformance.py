"""Time `dnnl-ffi conform` on the default build, from the start of the command to its end."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# (suite, primitives, the most seconds that it should take on 2 cores)
RUNS = [("smoke", (), 15), ("default", ("pooling", "reduction", "augru", "lbr_augru"), 90), ("default", (), 300)]


def main() -> None:
    print("| suite | primitives | cases | results | seconds | target |\n| --- | --- | --- | --- | --- | --- |")
    for suite, primitives, target in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            options = [f"--suite={suite}", f"--json={report}", *(f"--primitive={name}" for name in primitives)]
            start = time.perf_counter()
            done = subprocess.run([sys.executable, "-m", "dnnl_ffi", "conform", *options], stdout=subprocess.PIPE)
            seconds = time.perf_counter() - start
            if done.returncode:
                sys.exit(f"the {suite} suite did not pass:\n{done.stdout.decode()}")
            results = json.loads(report.read_bytes())["results"]
        cases = len({result["case"] for result in results})
        print(
            f"| {suite} | {', '.join(primitives) or 'all'} | {cases:,} | {len(results):,} | {seconds:.1f} | {target} |"
        )


if __name__ == "__main__":
    main()
