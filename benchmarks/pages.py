"""What the studies share: runs that continue after an interruption, and pages that they rewrite."""

from pathlib import Path
from typing import Any

import numpy as np

import canter

DOCS = Path(__file__).parents[1] / "docs"


def finish(out: Path, algorithm: str, env: Any, **settings: Any) -> canter.Run:
    """Trains a run, or continues the one that is in `out`."""
    if (out / "config.toml").exists():
        return canter.resume(out, env=env, seeds=settings["seeds"])
    return canter.train(algorithm, env, out=out, **settings)


def interval(values: Any) -> tuple[float, float]:
    """The 95% bootstrap interval of their mean."""
    means = np.random.default_rng(0).choice(values, (10_000, len(values))).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return low, high


def rewrite(name: str, script: str, lines: list[str]) -> None:
    """Replaces the script's part of a page of the manual."""
    begin, end = f"<!-- benchmarks/{script} writes from here -->", "<!-- to here -->"
    print(text := "\n".join(lines))
    before, _, rest = (DOCS / name).read_text("utf-8").partition(begin)
    (DOCS / name).write_text(f"{before}{begin}\n{text}\n{end}{rest.partition(end)[2]}", "utf-8")
