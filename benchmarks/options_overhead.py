"""Times option-critic beside a2c: python benchmarks/options_overhead.py

Their defaults have the same trunk and rollout. Each figure is the median of three alternating
runs, from a filled compilation cache.
"""

import tempfile
from pathlib import Path

from measure import machine, measure, median

WORK = {"canter/CartPole-v1": 6_000_000, "CartPole-v1": 1_000_000, "ALE/Pong-v5": 10_000}
SIDES = ("option-critic", "a2c")


def main() -> None:
    print(f"{machine()}\n")
    print("| Environment | `option-critic`, steps/s | `a2c` | Ratio | Peak MB | `a2c` | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for env, steps in WORK.items():
        shared = {"env": env, "steps": steps, "defaults": True}
        jobs = [{"settings": shared | {"algorithm": name}} for name in SIDES]
        with tempfile.TemporaryDirectory() as cache:
            runs = [
                [measure("run_canter.py", job, cache=Path(cache)) for job in jobs] for _ in range(4)
            ]
        ours, plain = map(median, zip(*runs[1:], strict=True))
        pairs = (ours.rate, plain.rate), (ours.megabytes, plain.megabytes)
        cells = (f"{a:,.0f} | {b:,.0f} | **{a / b:.2f}**" for a, b in pairs)
        print(f"| `{env}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
