"""Times an update of Dreamer's `v2` on MinAtar: python benchmarks/dreamer_update.py

Its cost is seconds times the peak, the arithmetic that the machine could have done meanwhile.
"""

import statistics
import tempfile
import time
from typing import Any

import numpy as np
from measure import machine, peak

import canter

UPDATES = 20


def main() -> None:
    marks = []

    def mark(seed: int, step: int, metrics: dict[str, Any], policy: Any) -> None:
        if metrics["gradient_steps"]:
            marks.append((time.perf_counter(), metrics["gradient_steps"]))

    settings = {"preset": "v2", "steps": 5000 + 10 * UPDATES, "log_every": 50, "progress": False}
    with tempfile.TemporaryDirectory() as folder:
        canter.train("dreamer", "gymnax/Breakout-MinAtar", out=folder, callback=mark, **settings)
    times, counts = np.diff(marks, axis=0).T
    seconds, best = statistics.median(times / counts), peak()
    print(f"{machine()}\n")
    print("| Seconds per update, with its 10 steps | Peak, GFLOP/s | Cost, GFLOP |\n|--:|--:|--:|")
    print(f"| {seconds:.2f} | {best:.0f} | **{seconds * best:.0f}** |")


if __name__ == "__main__":
    main()
