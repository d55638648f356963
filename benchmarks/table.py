"""Times every algorithm, with one thing changed at a time: python benchmarks/table.py [NAME]...

A name picks algorithms or changes. Each run is a new process, which is stopped after some seconds
of training. Use an idle machine.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import peers
import tomli_w
from arithmetic import flops_per_step
from measure import SIDES, machine, measure, peak, whole_process
from sides.job import WORK

import canter
from canter.training.checkpoint import LATEST, read_checkpoint, read_summary, write_checkpoint

ALGORITHMS = ("ppo", "a2c", "option-critic", "dqn", "tandem", "sac", "aquadem", "bc", "dreamer")
CONTINUOUS, SHOWN = ("sac", "aquadem"), ("aquadem", "bc")
DREAMER = {"num_envs": 1, "update_every": 4, "warmup_steps": 100, "replay_capacity": 20_000}
CHANGES: dict[str, tuple[str, dict[str, Any]]] = {
    "python": ("As it is", {}),
    "command": ("Command line", {}),
    "jax": ("JAX environment", {}),
    "dict": ("Dict of 3", {"env_args": {"keys": 3}}),
    "image": ("Images", {"env_args": {"shape": [84, 84, 3]}}),
    "seeds": ("8 seeds", {"seeds": 8}),
    "wide": ("512x512", {"hidden_sizes": [512, 512]}),
    "busy": ("Steps compute 1 ms", {"env_args": {"busy": 1}}),
    "asleep": ("Steps wait 10 ms", {"env_args": {"asleep": 10}}),
}
CANTER = [sys.executable, "-m", "canter"]
PROGRAM = "import canter, json, sys; canter.train(out='run', **json.loads(sys.argv[1]))"
CORES = len(os.sched_getaffinity(0))
LONG = 10**8  # Steps that no run reaches.


def settings_of(algorithm: str, change: str, folder: Path) -> dict[str, Any]:
    work = DREAMER if algorithm == "dreamer" else WORK[algorithm]
    settings = {"algorithm": algorithm, "steps": LONG, **work, **CHANGES[change][1]}
    continuous = algorithm in CONTINUOUS
    if change == "jax":
        settings["env"] = "canter/Pendulum-v1" if continuous else "canter/CartPole-v1"
    else:
        arguments = settings.get("env_args", {}) | {"continuous": continuous}
        settings |= {"env": "made_up:MadeUp-v0", "env_args": arguments}
    if change == "image":
        smaller = {"batch_size": 32, "replay_capacity": 5000, "warmup_steps": 100}
        smaller |= {"rollout_length": 1} if "update_every" in settings else {}
        settings |= {name: value for name, value in smaller.items() if name in settings}
        settings |= {"hidden_sizes": []} if algorithm not in (*CONTINUOUS, "dreamer") else {}
    if change in ("busy", "asleep") and "warmup_steps" in settings:
        settings["warmup_steps"] = 100
    if algorithm in SHOWN:
        played = {name: settings[name] for name in ("env", "env_args") if name in settings}
        settings["demos"] = str(
            canter.record("random", folder / "a.npz", episodes=2, **played).path
        )
    return {name: value for name, value in settings.items() if value is not None}


def stepping(settings: dict[str, Any]) -> float:
    """The fewest seconds that the environments can take for each step."""
    arguments, count = settings.get("env_args", {}), settings.get("num_envs", 1)
    return (arguments.get("busy", 0) / min(count, CORES) + arguments.get("asleep", 0) / count) / 1e3


def train(
    settings: dict[str, Any], as_command: bool, seconds: float, folder: Path, cache: Path
) -> tuple[float, float]:
    """Steps per second over all seeds, from the first checkpoint to the last, and the start-up."""
    (folder / "a.toml").write_text(tomli_w.dumps(settings))
    command = [sys.executable, "-c", PROGRAM, json.dumps(settings)]
    command = [*CANTER, "train", "--config", "a.toml", "--out", "run"] if as_command else command
    environment, launched = os.environ | {"XDG_CACHE_HOME": str(cache)}, time.time()
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(command, cwd=folder, env=environment, stderr=output)
    while not (begun := list(folder.glob(f"run/*/{LATEST}"))):
        if process.poll() is not None:
            raise RuntimeError((folder / "output").read_text())
        time.sleep(0.02)
    began = begun[0].stat().st_mtime
    time.sleep(seconds)
    process.send_signal(signal.SIGINT)
    process.wait()
    saved, warm_up = list(folder.glob(f"run/*/{LATEST}")), settings.get("warmup_steps", 0)
    taken = [read_summary(path.parent, print)["ledger"]["step"] for path in saved]
    warming = sum(min(count, warm_up) for count in taken)  # These steps are free of learning.
    seconds = max(path.stat().st_mtime for path in saved) - began - warm_up * stepping(settings)
    return (sum(taken) - warming) / seconds, began - launched


def peer_rates(settings: dict[str, Any], change: str, seconds: float) -> dict[str, float]:
    """Tandem is held to one DQN, and option-critic to A2C."""
    algorithm = {"tandem": "dqn"}.get(settings["algorithm"], settings["algorithm"])
    if algorithm in (*SHOWN, "dreamer"):
        return {}
    settings = settings | {"algorithm": algorithm}
    if change == "jax":
        job = {"settings": settings | {"steps": {"ppo": 1_000_000, "dqn": 25_000}.get(algorithm)}}
        if not job["settings"]["steps"]:
            return {}
        return {"Rejax": measure("run_rejax.py", job, peers.python_of("rejax")).rate}
    libraries = {"SB3": "stable-baselines3"}
    if algorithm in ("ppo", "dqn", "sac") and change not in ("image", "dict"):
        libraries["SBX"] = "sbx-rl"
    job = {"settings": settings, "seconds": seconds, "pictures": change == "image"}
    job["threads"] = None if change in ("image", "wide") or algorithm == "sac" else 1
    job["processes"] = change in ("busy", "asleep") and settings["num_envs"] > 1
    if job["processes"] and settings["num_envs"] > 4:  # The environments are the limit there.
        return {}
    copies = CORES if change == "seeds" else 1  # A process for each core.
    job["threads"] = 1 if copies > 1 else job["threads"]

    def rate(library: str) -> float:
        arguments = "run_sb3.py", job | {"library": library}, peers.python_of(library)
        with ThreadPoolExecutor(copies) as pool:
            return sum(pool.map(lambda _: measure(*arguments).rate, range(copies)))

    return {name: rate(library) for name, library in libraries.items()}


def limit(settings: dict[str, Any], gigaflops: float) -> float:
    """The steps per second that the arithmetic and the environments leave room for, in turn."""
    return 1 / (flops_per_step(settings) / gigaflops / 1e9 + stepping(settings))


def around(folder: Path, cache: Path) -> list[float]:
    """Seconds to save the stopped run, and for each command on it."""
    saved = read_checkpoint(folder / "run" / "seed-0", print)
    state = {name: x.load() if hasattr(x, "load") else x for name, x in saved.state.items()}
    (folder / "copy").mkdir()
    started = time.perf_counter()
    write_checkpoint(folder / "copy", saved._replace(state=state))
    saving = time.perf_counter() - started
    commands = (
        ["resume", "run", "--steps", str(saved.ledger["step"] + 1), "--eval-episodes", "1"],
        ["eval", "run", "--episodes", "100"],
        ["export", "run", "--out", "a.onnx"],
        ["report", "run", "--out", "a.html"],
    )
    return [saving, *(whole_process([*CANTER, *words], folder, cache)[0] for words in commands)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of: {', '.join([*ALGORITHMS, *CHANGES])}")
    parser.add_argument("--seconds", type=float, default=3, help="of training (default: 3)")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    options = parser.parse_args()
    algorithms, changes = (
        [x for x in known if x in options.names] or list(known) for known in (ALGORITHMS, CHANGES)
    )
    sys.path.append(str(SIDES))
    os.environ["PYTHONPATH"] = str(SIDES)
    print(f"{machine()}. Peak: {(gigaflops := peak()):.0f} GFLOP/s.\n")
    print(f"| | {' | '.join(CHANGES[x][0] for x in changes)} |\n|---{'|--:' * len(changes)}|")
    known: dict[str, dict[str, float]] = {}
    others = []
    for algorithm in algorithms:
        cells, starts = [], []
        with contextlib.ExitStack() as stack:
            cache = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for change in changes:
                if algorithm == "bc" and change in ("busy", "asleep"):
                    cells.append("")
                    continue
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                settings = settings_of(algorithm, change, folder)
                seconds = options.seconds * (3 if change in ("image", "asleep") else 1)
                rate, start = train(settings, change == "command", seconds, folder, cache)
                starts += [start] * (change in ("python", "command"))
                if change == "command" and len(starts) == 2:
                    times = " | ".join(f"{x:.2g}" for x in (*starts, *around(folder, cache)))
                    others.append(f"| `{algorithm}` | {times} |")
                same = "python" if change == "command" else change
                kin = {"tandem": "dqn", "option-critic": "a2c"}.get(algorithm, algorithm)
                if (key := f"{kin} {same}") not in known:
                    known[key] = {} if options.alone else peer_rates(settings, same, seconds)
                best = max(known[key], key=known[key].__getitem__, default=None)
                beside = f"**{rate / known[key][best]:.1f}x** {best}, " if best else ""
                cells.append(f"{rate:,.0f}<br>{beside}{rate / limit(settings, gigaflops):.0%}")
                print(f"  {algorithm}, {change}: {cells[-1]}", file=sys.stderr)
        print(f"| `{algorithm}` | {' | '.join(cells)} |", flush=True)
    if others:
        print("\n| Seconds | Start, cold | Warm | Save | `resume` | `eval` | `export` | `report` |")
        print(f"|---{'|--:' * 7}|", *others, sep="\n")


if __name__ == "__main__":
    main()
