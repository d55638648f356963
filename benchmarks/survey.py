"""Times Canter alone on work that it was not tuned on: python benchmarks/survey.py [CASE]...

Each case changes the races' settings in one way.
"""

import argparse
from typing import Any

from measure import machine, measure

POLE, MADE_UP = "canter/CartPole-v1", "made_up:MadeUp-v0"
DQN = {"algorithm": "dqn", "env": POLE, "steps": 1_500_000}


def default(env: str, steps: int) -> dict[str, Any]:
    return {"algorithm": "dqn", "env": env, "steps": steps, "warmup_steps": 1000, "defaults": True}


def made_up(steps: int, **args: Any) -> dict[str, Any]:
    return {"env": MADE_UP, "steps": steps, "env_args": args}


TENFOLD = {"num_envs": 160, "minibatch_size": 5120}
DREAMER = {"algorithm": "dreamer", "warmup_steps": 500}
CASES = {
    "long": ("PPO, JAX CartPole, 30M steps", {"env": POLE, "steps": 30_000_000}),
    "usual": ("PPO, JAX CartPole", {"env": POLE, "steps": 2_000_000}),
    "many": ("160 environments", TENFOLD | {"env": POLE, "steps": 2_000_000}),
    "crowd": ("80 seeds", {"env": POLE, "steps": 100_000, "seeds": 80}),
    "acrobot": ("JAX Acrobot", {"env": "canter/Acrobot-v1", "steps": 2_000_000}),
    "pendulum": ("JAX Pendulum", {"env": "canter/Pendulum-v1", "steps": 2_000_000}),
    "memory": ("JAX CartPole, recurrent", {"env": POLE, "steps": 400_000, "recurrent": True}),
    "short": ("Recurrent, episodes of 5", made_up(300_000, length=5) | {"recurrent": True}),
    "lengthy": ("Recurrent, episodes of 500", made_up(300_000, length=500) | {"recurrent": True}),
    "grid": ("10x10x4 grids", made_up(200_000, shape=(10, 10, 4))),
    "dqn": ("DQN, JAX CartPole", DQN),
    "dqn-double": ("The same, with `--double-q`", DQN | {"double_q": True}),
    "tandem": ("Tandem, two such learners", DQN | {"algorithm": "tandem", "steps": 600_000}),
    "dqn-small": ("DQN, replay of 10k", DQN | {"replay_capacity": 10_000}),
    "dqn-large": ("DQN, replay of 1M", DQN | {"replay_capacity": 10**6}),
    "dqn-small-tree": ("Prioritised, 10k", DQN | {"replay_capacity": 10_000, "prioritized": True}),
    "dqn-large-tree": ("Prioritised, 1M", DQN | {"replay_capacity": 10**6, "prioritized": True}),
    "dqn-seeds": ("DQN, 8 seeds", DQN | {"seeds": 8, "steps": 300_000}),
    "default": ("Default `dqn`, JAX CartPole", default(POLE, 300_000)),
    "default-gymnasium": ("Default `dqn`, Gymnasium CartPole", default("CartPole-v1", 200_000)),
    "default-memory": ("Default `dqn --recurrent`", default(POLE, 100_000) | {"recurrent": True}),
    "default-minatar": ("Default `dqn`, MinAtar", default("gymnax/Breakout-MinAtar", 60_000)),
    "default-pong": ("Default `dqn`, Pong", default("ALE/Pong-v5", 4000)),
    "dreamer": ("Default `dreamer`, Gymnasium CartPole", default("CartPole-v1", 5000) | DREAMER),
    "dreamer-minatar": ("The same, MinAtar", default("gymnax/Breakout-MinAtar", 3000) | DREAMER),
    "dreamer-pong": (
        "The same, Pong, with its largest replay",
        default("ALE/Pong-v5", 900) | DREAMER | {"replay_capacity": 136_000},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)} (default: all)")
    names = parser.parse_args().cases or CASES
    print(f"{machine()}\n")
    print("| Work | Steps/s | Cold start-up, s | Peak MB | MB gained in training |")
    print("|---|--:|--:|--:|--:|")
    for title, settings in map(CASES.__getitem__, names):
        rate, start_up, megabytes, growth = measure("run_canter.py", {"settings": settings})
        seconds = f"{start_up:.1f}".replace("nan", "")
        print(f"| {title} | {rate:,.0f} | {seconds} | {megabytes:,.0f} | {growth:.0f} |")


if __name__ == "__main__":
    main()
