"""Races Canter against its peers on the same work: python benchmarks/speed.py [RACE]...

Peers run in several configurations, and the one with the best median counts. Use an idle machine.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peers
from measure import Figures, machine, measure, median

JAX_THREADS = [{}, {"threads": 1}, {"pinned": True}]
REJAX = [{"library": "rejax", **threads} for threads in JAX_THREADS]
SBX = [{"library": "sbx-rl", **threads} for threads in JAX_THREADS]
SB3 = [{"library": "stable-baselines3", "threads": threads} for threads in (1, None)]
SB3_IN_PROCESSES = [{"library": "stable-baselines3", "threads": 1, "processes": True}]
SB3_TWO_THREADS_IN_PROCESSES = [{"library": "stable-baselines3", "processes": True}]
CONTRIB = [{"library": "sb3-contrib", "threads": threads} for threads in (1, None)]
SHEEPRL = [{"library": "sheeprl", **mode} for mode in ({}, {"threads": 1}, {"compiled": True})]
SCRIPTS = {"rejax": "run_rejax.py", "sheeprl": "run_sheeprl.py"}
DREAMER = {"algorithm": "dreamer", "env": "CartPole-v1"}
SAC = {"algorithm": "sac", "env": "Pendulum-v1", "steps": 4000}
DQN_JAX = {"algorithm": "dqn", "env": "canter/CartPole-v1", "steps": 1_000_000}
DQN_GYMNASIUM = {"algorithm": "dqn", "env": "CartPole-v1", "steps": 500_000}
DQN_PONG = {
    "algorithm": "dqn",
    "env": "ALE/Pong-v5",
    "steps": 5_000,
    "hidden_sizes": [],
    "batch_size": 32,
    "rollout_length": 1,
    "replay_capacity": 20_000,
    "learning_rate": 1e-4,
    "td_loss": "huber",
    "max_grad_norm": 10,
}


@dataclass(frozen=True)
class Race:
    title: str
    settings: dict[str, Any]  # As `canter.train` takes them.
    peer_steps: int  # Rates are compared, so a slow peer takes fewer steps.
    peers: list[dict[str, Any]]


RACES = {
    "jax": Race(
        "PPO, `canter/CartPole-v1`",
        {"env": "canter/CartPole-v1", "steps": 4_000_000},
        2_000_000,
        REJAX,
    ),
    "seeds": Race(
        "PPO, `canter/CartPole-v1`, 8 seeds",
        {"env": "canter/CartPole-v1", "steps": 1_000_000, "seeds": 8},
        400_000,
        REJAX,
    ),
    "gymnasium": Race(
        "PPO, `CartPole-v1`", {"env": "CartPole-v1", "steps": 1_000_000}, 150_000, SB3 + SBX
    ),
    "recurrent": Race(
        "PPO, `CartPole-v1`, recurrent",
        {"env": "CartPole-v1", "steps": 400_000, "recurrent": True},
        30_000,
        CONTRIB,
    ),
    "mujoco": Race(
        "PPO, `HalfCheetah-v5`",
        {"env": "HalfCheetah-v5", "steps": 400_000},
        100_000,
        SB3 + SB3_IN_PROCESSES + SBX[:1],
    ),
    "pong": Race(
        "PPO, `ALE/Pong-v5`",
        {"env": "ALE/Pong-v5", "steps": 14_000, "hidden_sizes": []},
        8_000,
        SB3 + SB3_TWO_THREADS_IN_PROCESSES,
    ),
    "minatar": Race(
        "PPO, `gymnax/Breakout-MinAtar`",
        {"env": "gymnax/Breakout-MinAtar", "steps": 400_000, "hidden_sizes": []},
        50_000,
        REJAX,
    ),
    "dqn-jax": Race("DQN, `canter/CartPole-v1`", DQN_JAX | {"rollout_length": 1}, 50_000, REJAX),
    "dqn-jax-bursts": Race("The same, Canter in bursts", DQN_JAX, 50_000, REJAX),
    "dqn-gymnasium": Race(
        "DQN, `CartPole-v1`, one environment",
        DQN_GYMNASIUM | {"num_envs": 1, "rollout_length": 4, "steps": 250_000},
        20_000,
        SB3 + SBX,
    ),
    "dqn-gymnasium-bursts": Race(
        "DQN, `CartPole-v1`, both sides in bursts", DQN_GYMNASIUM, 40_000, SB3 + SBX
    ),
    "dqn-pong": Race("DQN, `ALE/Pong-v5`", DQN_PONG, 3_500, SB3),
    "options": Race(
        "Option-critic against A2C, `CartPole-v1`",
        {"algorithm": "option-critic", "env": "CartPole-v1", "steps": 1_000_000},
        150_000,
        SB3,
    ),
    "sac-sb3": Race("SAC, `Pendulum-v1`", SAC, 1200, SB3),
    "sac-sbx": Race("The same", SAC, 2000, SBX),
    "dreamer": Race(
        "DreamerV3 1M, `CartPole-v1`", DREAMER | {"preset": "v3-1m", "steps": 4500}, 2400, SHEEPRL
    ),
    "dreamer-12m": Race(
        "DreamerV3 12M, `CartPole-v1`", DREAMER | {"preset": "v3-12m", "steps": 1900}, 1650, SHEEPRL
    ),
}


def run_peer(race: Race, peer: dict[str, Any]) -> Figures:
    script = SCRIPTS.get(peer["library"], "run_sb3.py")
    job = peer | {"settings": race.settings | {"steps": race.peer_steps}}
    figures = measure(script, job, peers.python_of(peer["library"]))
    print(f"  {peer}: {figures.rate:,.0f} steps/s", file=sys.stderr)
    return figures


def run_race(race: Race, repeats: int) -> str:
    print(race.title, file=sys.stderr)
    trials = [(peer, [run_peer(race, peer)]) for peer in race.peers]
    fastest = max(runs[0].rate for _, runs in trials)
    contenders = [(peer, runs) for peer, runs in trials if runs[0].rate > 0.85 * fastest]
    ours = []
    with tempfile.TemporaryDirectory() as cache:
        for index in range(repeats + 1):  # The first starts cold, and fills the cache.
            ours.append(measure("run_canter.py", {"settings": race.settings}, cache=Path(cache)))
            print(f"  canter: {ours[-1].rate:,.0f} steps/s", file=sys.stderr)
            for configuration, runs in contenders if 0 < index < repeats else ():
                runs.append(run_peer(race, configuration))
    best, theirs = max(contenders, key=lambda contender: median(contender[1]).rate)
    cold, warm, peer = ours[0], median(ours[1:]), median(theirs)
    cells = [
        race.title,
        f"{warm.rate:,.0f}",
        f"{best['library']} {peers.version_of(best['library'])}",
        f"{peer.rate:,.0f}",
        f"**{warm.rate / peer.rate:.2f}x**",
        f"{cold.start_up:.1f} / {warm.start_up:.1f} / {peer.start_up:.1f}",
        f"{cold.megabytes:,.0f} / {warm.megabytes:,.0f} / {peer.megabytes:,.0f}",
    ]
    return f"| {' | '.join(cells)} |".replace("nan / nan / nan", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", help=f"any of: {', '.join(RACES)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="runs per side (default: 3)")
    options = parser.parse_args()
    races = [RACES[name] for name in options.races or RACES]
    for library in {peer["library"] for race in races for peer in race.peers}:
        peers.python_of(library)
    rows = [run_race(race, options.repeats) for race in races]
    print(f"{machine()}\n")
    print(
        "| Work | Canter, steps/s | Fastest peer | Peer, steps/s | Ratio "
        "| Start-up, s: cold / warm / peer | Peak MB: cold / warm / peer |"
    )
    print("|---|--:|---|--:|--:|--:|--:|", *rows, sep="\n")


if __name__ == "__main__":
    main()
