"""What a million Atari rows cost in memory and in saving: python benchmarks/replay.py

The whole replay is allocated and hashed from the start, so a few minutes show what a long run pays.
"""

import resource
import tempfile
import time
from typing import Any
from unittest import mock

from measure import machine

import canter
from canter.training import live

STEPS = 40_000


def main() -> None:
    write, saves = live.write_checkpoint, []

    def timed(*args: Any) -> float:
        started = time.perf_counter()
        result = write(*args)
        saves.append(time.perf_counter() - started)
        return result

    with tempfile.TemporaryDirectory() as out, mock.patch.object(live, "write_checkpoint", timed):
        started = time.perf_counter()
        run = canter.train("dqn", "ALE/Pong-v5", steps=STEPS, replay_capacity="1M", out=out)
        canter.resume(run, steps=STEPS + 1000)
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{machine()}\n")
    print(f"Peak memory of the process, through training and resuming: {peak:.2f} GB")
    print(
        f"{len(saves)} saves took {sum(saves):.1f} s of {seconds:.0f}: {sum(saves) / seconds:.1%}"
    )


if __name__ == "__main__":
    main()
