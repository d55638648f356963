"""What the defaults learn: python benchmarks/learning.py [TASK]...

Reported figures start from seed 0. When tuning defaults, use --seed 100 or above.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import machine

GRID = "canter/OpenGrid-v0 --steps 50k --eval-episodes 10k"
SMALL_V2 = (
    "--memory-size 128 --hidden-sizes 128 --prior-layers 1 --posterior-layers 1 --head-layers 1 "
    "--latents 8 --classes 16 --batch-size 16 --window-length 8 --update-every 4"
)
TASKS = {  # A command, and its seeds.
    "cartpole": ("ppo CartPole-v1 --steps 200k", 5),
    "cartpole-a2c": ("a2c CartPole-v1 --steps 500k", 5),
    "acrobot": ("ppo Acrobot-v1 --steps 500k", 5),
    "pendulum": ("ppo Pendulum-v1 --steps 500k", 5),
    "lunarlander": ("ppo LunarLander-v3 --steps 1M", 5),
    "halfcheetah": ("ppo HalfCheetah-v5 --steps 1M", 3),
    "hopper": ("ppo Hopper-v5 --steps 1M", 3),
    "walker": ("ppo Walker2d-v5 --steps 1M", 3),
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
    "cartpole-options": ("option-critic CartPole-v1 --steps 500k", 5),
    "acrobot-options": ("option-critic Acrobot-v1 --steps 1M", 5),
    "pendulum-options": ("option-critic Pendulum-v1 --steps 500k", 5),
    "memory-options": ("option-critic canter/CartPoleNoVel-v1 --steps 1M --recurrent", 5),
    "cartpole-dreamer": ("dreamer CartPole-v1 --steps 30k", 3),
    "pendulum-dreamer": ("dreamer Pendulum-v1 --steps 30k", 3),
    "memory-dreamer": ("dreamer canter/CartPoleNoVel-v1 --steps 50k", 3),
    "grid-dreamer": (f"dreamer {GRID}", 3),
    "grid-v2": (f"dreamer {GRID} --preset v2 {SMALL_V2}", 3),
    "minatar-dreamer": ("dreamer gymnax/Breakout-MinAtar --steps 100k", 1),
    "minatar-ppo-short": ("ppo gymnax/Breakout-MinAtar --steps 100k", 3),
    "minatar-dqn-short": ("dqn gymnax/Breakout-MinAtar --steps 100k", 3),
}


def best_on_open_grid(size: int = 10) -> float:
    """The mean return of walking straight to the goal, which no policy can beat."""
    stays, steps = 1 - 0.1 / size, [1.0]  # From each distance. The step from the goal counts.
    for _ in range(2 * size):
        steps.append(1 + stays * steps[-1] + (1 - stays) * steps[0])
    return -statistics.mean(steps[row + column] for row in range(size) for column in range(size))


def run_task(name: str, seed: int) -> str:
    command, seeds = TASKS[name]
    algorithm, env, *flags = command.split()
    with tempfile.TemporaryDirectory() as folder:
        common = f"--seed {seed} --seeds {seeds} --eval-episodes 100 --quiet --json".split()
        words = [sys.executable, "-m", "canter", "train", algorithm, env, *common, *flags]
        returns = json.loads(subprocess.check_output([*words, "--out", folder]))["returns"]
        logs = Path(folder).glob("seed-*/timing.csv")
        seconds = max(float(log.read_text().split(",")[-1]) for log in logs)
    each = ", ".join(f"{value:.4g}" for value in returns)
    return f"| `{command}` | **{statistics.median(returns):.4g}** | {each} | {seconds:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of: {', '.join(TASKS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    options = parser.parse_args()
    print(f"{machine()}\n")
    print("| `canter train` | Median return | Each seed | Seconds, slowest seed |")
    print("|---|--:|---|--:|")
    for name in options.tasks or TASKS:
        print(run_task(name, options.seed), flush=True)
    print(f"\nThe optimum of OpenGrid is {best_on_open_grid():.2f}.")


if __name__ == "__main__":
    main()
