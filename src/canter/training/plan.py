"""How a run will use this machine. Beyond `Lanes.add_up`'s rounding, none of it changes results."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import psutil
from gymnasium.vector import VectorEnv

from canter import devices
from canter.agents.protocol import Agent
from canter.agents.registry import name_of
from canter.data.replay import Demos
from canter.demos.loading import fingerprint
from canter.demos.settings import DemoSettings
from canter.devices import Lanes
from canter.envs.environment import Environment
from canter.envs.idle import Idle
from canter.envs.jax_env import JaxBatch
from canter.envs.protocol import Batch, EpisodeSeeds
from canter.errors import UsageError
from canter.training.config import Config
from canter.training.program import Program, compile_program, state_bytes

DEMOS_HASH = "demos_hash"
MAX_HOST_ENVS = 4096
MAX_ROLLOUT_ROWS = 2**28
ADVISED_SHARE = 0.85  # Of the free memory. The rest is for compiling and for the environments.


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


@dataclass(frozen=True)
class Plan:
    config: Config
    environment: Environment
    agent: Agent
    program: Program
    threads: int  # Seeds that train at once.
    lanes: Lanes
    workers: int  # For each of those seeds.
    demos: Demos | None
    start: Callable[[Any, int], Any] | None = None  # Fills a seed's new agent state from `init`.

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """What a checkpoint records of the run."""
        return self.config.values() | ({DEMOS_HASH: fingerprint(self.demos)} if self.demos else {})

    def batch(self, seed: int) -> Batch:
        seeds = EpisodeSeeds(seed, "training")
        if self.agent.settings.offline:
            return JaxBatch(Idle(), seeds)  # type: ignore[arg-type]
        return self.environment.batch(self.agent.env_count, seeds, self.workers, self.threads == 1)

    @property
    def bytes(self) -> int:
        return self.program.bytes * self.threads * self.lanes.count

    def describe(self) -> list[str]:
        spec, count = self.environment.spec, self.agent.env_count
        workers = f", with {_count(self.workers, 'worker process')}"
        place = workers if self.workers else self.environment.placement
        device = jax.local_devices()[0]
        cores = f"CPU, {_count(devices.core_count(), 'core')}"
        sharing = f"{_count(self.threads, 'seed')} at a time"
        sharing += f" on {self.lanes.count} of them" if self.lanes.count > 1 else ""
        process = psutil.Process().memory_info().rss
        use = "only to evaluate" if self.agent.settings.offline else f"{count} side by side{place}"
        lines = {
            "environment": f"{self.environment.kind}, {use}",
            "observation": spec.describe_observations(),
            "action": f"{spec.action}{', masked' if spec.masked else ''}",
            "network": self.agent.describe(self.program.like.agent),
            "devices": f"{cores if devices.on_cpu() else device.device_kind}; {sharing}",
            "memory": f"{_size(self.bytes)} for training, beside {_size(process)} for the program",
        }
        if self.start:
            lines["starts from"] = str(self.start)
        if self.demos:
            episodes = self.demos.layout.size - (steps := len(self.demos.steps))
            lines["demos"] = f"{_count(episodes, 'episode')}, {_count(steps, 'step')}"
        return [f"  {name:<12} {text}" for name, text in lines.items()]


def headline(config: Config) -> str:
    seeds = config.run.seed_range
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"each of seeds {seeds[0]} to {seeds[-1]}"
    algorithm = name_of(type(config.algorithm))
    steps = f"{config.run.steps:,}{' gradient' * config.algorithm.offline} steps"
    return f"{algorithm} on {config.source}: {steps} for {which}"


def _check_room(agent: Agent, needed: int) -> int:
    """The free bytes, if they are enough."""
    stats = jax.local_devices()[0].memory_stats() or {}
    room: int = stats.get("bytes_limit") or psutil.virtual_memory().available
    if needed > room:
        advice = agent.memory_advice(needed - int(ADVISED_SHARE * room))
        raise UsageError(
            f"One seed needs {_size(needed)} of memory, and {_size(room)} is free. {advice}"
        )
    return room


def make_plan(config: Config, environment: Environment, demos: Demos | None = None) -> Plan:
    """Compiles the loop, and refuses a run that cannot fit in memory."""
    algorithm, run, offline = config.algorithm, config.run, config.algorithm.offline
    if isinstance(algorithm, DemoSettings):  # Neither a program nor a policy file holds the path.
        algorithm = algorithm.replace(demos="")
    agent = algorithm.build(environment.spec)
    count, cores = agent.env_count, devices.core_count()
    stepper: Any = Idle() if offline else environment.stepper(count)
    if stepper.on_host and count > MAX_HOST_ENVS:
        raise UsageError(f"num_envs is {count:,}. For Gymnasium, use at most {MAX_HOST_ENVS:,}.")
    if count * agent.rollout_length > MAX_ROLLOUT_ROWS:
        raise UsageError(f"num_envs x rollout_length is over {MAX_ROLLOUT_ROWS:,}. Lower either.")

    if environment.fixed_count not in (None, count) and not offline:
        raise UsageError(
            "These settings need environments beyond those of the VectorEnv. "
            "Pass a function that returns one environment."
        )
    if run.eval_every and isinstance(config.source.env, VectorEnv) and not offline:
        raise UsageError(
            "eval_every needs environments of its own, and a VectorEnv is in use for training. "
            "Pass a function that makes the environment."
        )
    _check_room(agent, state_bytes(stepper, agent, demos))  # Before the wait for the compiler.

    threads = min(run.seeds, cores)
    workers = environment.choose_workers(run.env_workers, count, run.steps, cores // threads)
    workers = 0 if offline else workers
    if stepper.on_host and not workers:
        threads = 1  # Python environments in one process would only take turns.
    wanted = min(agent.lanes, devices.MAX_LANES) if devices.on_cpu() else 1
    spread = threads == 1 and agent.spreads
    lanes = Lanes(wanted, min(wanted, devices.available_lanes()) if spread else 1)
    program = compile_program(stepper, agent, demos, lanes)

    room = _check_room(agent, program.bytes * lanes.count)
    threads = max(1, min(threads, room // (2 * program.bytes)))
    demos = jax.device_put(demos, lanes.sharding, may_alias=True)
    return Plan(config, environment, agent, program, threads, lanes, workers, demos)
