"""Times one side's whole process, and watches its memory."""

import contextlib
import json
import math
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

SIDES = Path(__file__).parent / "sides"
WATCH_SECONDS = 0.25
SIDE = 2048  # Of the matrices that show the peak.


class Figures(NamedTuple):
    rate: float  # Real steps per second, from the first mark to the last.
    start_up: float  # Seconds from launching the process to its first training step.
    megabytes: float  # The peak, with child processes.
    growth: float  # Megabytes gained between the first and the last quarter of training.


def median(runs: Sequence[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*runs, strict=True)))


def machine() -> str:
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].splitlines()[0]
    cores = len(os.sched_getaffinity(0))
    return (
        f"{cpu.partition(':')[2].strip()}, {cores} cores; Python {platform.python_version()}, "
        f"JAX {version('jax')}, Gymnasium {version('gymnasium')}"
    )


def peak() -> float:
    """The best GFLOP/s of a large float32 product on all cores, by NumPy or by XLA."""
    matrix = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    placed, compiled = jax.device_put(matrix), jax.jit(jax.numpy.matmul)

    def seconds(product: Callable[[], Any]) -> float:
        started = time.perf_counter()
        product()
        return time.perf_counter() - started

    ways = (lambda: matrix @ matrix, lambda: compiled(placed, placed).block_until_ready())
    return 2 * SIDE**3 / min(seconds(way) for way in ways for _ in range(20)) / 1e9


def _megabytes(process: psutil.Process) -> float:
    with contextlib.suppress(psutil.Error):
        family = [process, *process.children(recursive=True)]
        return sum(member.memory_info().rss for member in family) / 1e6
    return 0.0


def measure(
    script: str, job: dict[str, Any], python: Path | None = None, cache: Path | None = None
) -> Figures:
    """Runs a script of `sides/`. Without a `cache` folder that was used before, it starts cold."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output").open("w+") as output:
        marks, memory = Path(folder, "marks"), {}
        environment = os.environ | {"XDG_CACHE_HOME": str(cache or folder)}
        command = [python or sys.executable, SIDES / script, json.dumps(job), marks]
        launched = time.time()
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        while process.poll() is None:
            memory[time.time()] = _megabytes(process)
            time.sleep(WATCH_SECONDS)
        if process.returncode:
            output.seek(0)
            print(output.read(), file=sys.stderr)
            raise subprocess.CalledProcessError(process.returncode, command)
        lines = marks.read_text().splitlines()
    (began, first), (ended, last) = (map(float, lines[index].split()) for index in (0, -1))
    rate = (last - first) / (ended - began)
    training = [size for moment, size in memory.items() if began < moment < ended] or [0]
    quarter = max(1, len(training) // 4)
    growth = max(training[-quarter:]) - max(training[:quarter])
    # The steps before the first mark are taken off at the later rate, which a warm-up outruns.
    unsure = job["settings"].get("algorithm", "ppo") != "ppo" and first / rate > 1
    start_up = math.nan if unsure else began - first / rate - launched
    return Figures(rate, start_up, max(memory.values()), growth)


def whole_process(
    command: Sequence[Any], folder: Path, cache: Path | None = None
) -> tuple[float, list[float]]:
    """Its seconds and its own megabytes over time. Without a used `cache`, it starts cold."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache or folder / "cache")}
    launched, sizes = time.perf_counter(), []
    with Path(folder, "output").open("w+") as output:
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                sizes.append(process.memory_info().rss / 1e6)
            time.sleep(0.05)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read()}")
    return time.perf_counter() - launched, [size for size in sizes if size]
