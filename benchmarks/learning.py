"""What the defaults learn: python benchmarks/learning.py [TASK]...

Reported figures are for seeds 0 to 4. When tuning defaults, use --seed 100 or above.
"""

import argparse
import statistics
import tempfile

from measure import machine

import canter

TASKS = {
    "cartpole": ("ppo", "CartPole-v1", 200_000, {}),
    "cartpole-a2c": ("a2c", "CartPole-v1", 500_000, {}),
    "acrobot": ("ppo", "Acrobot-v1", 500_000, {}),
    "pendulum": ("ppo", "Pendulum-v1", 500_000, {}),
    "lunarlander": ("ppo", "LunarLander-v3", 1_000_000, {}),
    "memory": ("ppo", "canter/CartPoleNoVel-v1", 500_000, {"recurrent": True}),
    "no-memory": ("ppo", "canter/CartPoleNoVel-v1", 500_000, {}),
}


def run_task(name: str, seed: int) -> str:
    algorithm, env, steps, settings = TASKS[name]
    common = {"steps": steps, "seed": seed, "seeds": 5, "eval_episodes": 100, "progress": False}
    with tempfile.TemporaryDirectory() as folder:
        returns = canter.train(algorithm, env, out=folder, **common, **settings).returns
    cells = [
        f"`{algorithm} {env}{' --recurrent' * bool(settings)}`",
        f"{steps:,}",
        f"**{statistics.median(returns):.0f}**",
        ", ".join(f"{value:.0f}" for value in returns),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of: {', '.join(TASKS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="the first of five seeds (default: 0)")
    options = parser.parse_args()
    print(f"{machine()}\n")
    print("| Command | Steps | Median return | Each seed |")
    print("|---|--:|--:|---|")
    for name in options.tasks or TASKS:
        print(run_task(name, options.seed), flush=True)


if __name__ == "__main__":
    main()
