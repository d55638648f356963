"""What the defaults learn: python benchmarks/learning.py [TASK]...

Reported figures start from seed 0. When tuning defaults, use --seed 100 or above.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile

from measure import machine

TASKS = {  # A command, and its seeds.
    "cartpole": ("ppo CartPole-v1 --steps 200k", 5),
    "cartpole-a2c": ("a2c CartPole-v1 --steps 500k", 5),
    "acrobot": ("ppo Acrobot-v1 --steps 500k", 5),
    "pendulum": ("ppo Pendulum-v1 --steps 500k", 5),
    "lunarlander": ("ppo LunarLander-v3 --steps 1M", 5),
    "memory": ("ppo canter/CartPoleNoVel-v1 --steps 500k --recurrent", 5),
    "no-memory": ("ppo canter/CartPoleNoVel-v1 --steps 500k", 5),
    "cartpole-dqn": ("dqn CartPole-v1 --steps 100k", 5),
    "acrobot-dqn": ("dqn Acrobot-v1 --steps 100k", 5),
    "lunarlander-dqn": ("dqn LunarLander-v3 --steps 300k", 5),
    "memory-dqn": ("dqn canter/CartPoleNoVel-v1 --steps 200k --recurrent", 5),
    "minatar": ("dqn gymnax/Breakout-MinAtar --steps 2M", 3),
    "pong": (
        "ppo ALE/Pong-v5 --steps 1.5M --image-channels 16 32 32 --image-features 256 "
        "--learning-rate 7e-4 --eval-episodes 10",
        1,
    ),
}


def run_task(name: str, seed: int) -> str:
    command, seeds = TASKS[name]
    algorithm, env, *flags = command.split()
    with tempfile.TemporaryDirectory() as folder:
        common = f"--seed {seed} --seeds {seeds} --eval-episodes 100 --quiet --json".split()
        words = [sys.executable, "-m", "canter", "train", algorithm, env, *common, *flags]
        returns = json.loads(subprocess.check_output([*words, "--out", folder]))["returns"]
    each = ", ".join(f"{value:.3g}" for value in returns)
    return f"| `{command}` | **{statistics.median(returns):.3g}** | {each} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of: {', '.join(TASKS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    options = parser.parse_args()
    print(f"{machine()}\n")
    print("| `canter train` | Median return | Each seed |")
    print("|---|--:|---|")
    for name in options.tasks or TASKS:
        print(run_task(name, options.seed), flush=True)


if __name__ == "__main__":
    main()
