"""Times Canter alone on work that it was not tuned on: python benchmarks/survey.py [CASE]...

Each case changes the races' settings in one way.
"""

import argparse
from typing import Any

from measure import machine, measure

POLE, MADE_UP = "canter/CartPole-v1", "made_up:MadeUp-v0"


def made_up(steps: int, **args: Any) -> dict[str, Any]:
    return {"env": MADE_UP, "steps": steps, "env_args": args}


CASES = {
    "long": ("JAX CartPole, 30M steps", {"env": POLE, "steps": 30_000_000}),
    "acrobot": ("JAX Acrobot", {"env": "canter/Acrobot-v1", "steps": 2_000_000}),
    "pendulum": ("JAX Pendulum", {"env": "canter/Pendulum-v1", "steps": 2_000_000}),
    "wide": ("JAX CartPole, 512x512", {"env": POLE, "steps": 100_000, "hidden_sizes": [512] * 2}),
    "memory": ("JAX CartPole, recurrent", {"env": POLE, "steps": 400_000, "recurrent": True}),
    "short": ("Recurrent, episodes of 5", made_up(300_000, length=5) | {"recurrent": True}),
    "lengthy": ("Recurrent, episodes of 500", made_up(300_000, length=500) | {"recurrent": True}),
    "seeds": ("Gymnasium CartPole, 8 seeds", {"env": "CartPole-v1", "steps": 200_000, "seeds": 8}),
    "own": ("Your own environment, free steps", made_up(1_000_000)),
    "busy": ("Steps that compute for 1 ms", made_up(12_000, busy=1)),
    "asleep": ("Steps that wait for 10 ms", made_up(12_000, asleep=10)),
    "grid": ("10x10x4 grids", made_up(200_000, shape=(10, 10, 4))),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)} (default: all)")
    names = parser.parse_args().cases or CASES
    print(f"{machine()}\n")
    print("| PPO on | Steps/s | Cold start-up, s | Peak MB | MB gained in training |")
    print("|---|--:|--:|--:|--:|")
    for title, settings in map(CASES.__getitem__, names):
        rate, start_up, megabytes, growth = measure("run_canter.py", {"settings": settings})
        print(f"| {title} | {rate:,.0f} | {start_up:.1f} | {megabytes:,.0f} | {growth:.0f} |")


if __name__ == "__main__":
    main()
