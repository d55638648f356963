"""How a run will use this machine. That can change the rounding of its results, and no more."""

import dataclasses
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
from canter.training.gangs import Gang, Gangs
from canter.training.program import Program, Stack, compile_program, state_bytes
from canter.training.settings import RunSettings

DEMOS_HASH = "demos_hash"
MAX_BATCH = 256
BATCHED_BYTES = 2**24  # A batched loop copies its whole state at every update.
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
    places: int = 1  # The devices that seeds are dealt out to.
    gang: Gang | None = None  # Runs its chunks, if seeds are batched.
    start: Callable[[Any, int], Any] | None = None  # Fills a seed's new agent state from `init`.

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """What a checkpoint records of the run."""
        return self.config.values() | ({DEMOS_HASH: fingerprint(self.demos)} if self.demos else {})

    def placed(self, turn: int) -> "Plan":
        """The plan for the seed with this turn, on its own device."""
        if self.gang or not (first := turn % self.places):
            return self
        lanes, stepper = (
            dataclasses.replace(self.lanes, first=first),
            _stepper(self.agent, self.environment),
        )
        program = compile_program(stepper, self.agent, self.demos, lanes)
        demos = jax.device_put(self.demos, lanes.sharding)
        return dataclasses.replace(self, lanes=lanes, program=program, demos=demos)

    def batch(self, seed: int) -> Batch:
        seeds = EpisodeSeeds(seed, "training")
        if self.agent.settings.offline:
            return JaxBatch(Idle(), seeds)  # type: ignore[arg-type]
        return self.environment.batch(self.agent.env_count, seeds, self.workers, self.threads == 1)

    @property
    def bytes(self) -> int:
        return self.program.bytes * (self.places if self.gang else self.threads) * self.lanes.count

    def describe(self) -> list[str]:
        spec, count = self.environment.spec, self.agent.env_count
        workers = f", with {_count(self.workers, 'worker process')}"
        place = workers if self.workers else self.environment.placement
        device = jax.local_devices()[0]
        cores = f"CPU, {_count(devices.core_count(), 'core')}"
        sharing = f"{_count(self.threads, 'seed')} at a time"
        sharing += f" on {self.lanes.count} of them" if self.lanes.count > 1 else ""
        sharing += " in one batch" if self.gang else ""
        used = max(self.places, self.lanes.split)
        sharing += f", {'split ' * (self.lanes.split > 1)}over {used} devices" if used > 1 else ""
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


def _stepper(agent: Agent, environment: Environment) -> Any:
    return Idle() if agent.settings.offline else environment.stepper(agent.env_count)


def device_count(run: RunSettings) -> int:
    present = jax.local_device_count()
    if (run.devices or 0) > present:
        raise UsageError(
            f"devices (--devices) is {run.devices}, and JAX finds {present} here. Use "
            "--devices auto or, to simulate more on a CPU, set JAX_NUM_CPU_DEVICES."
        )
    return run.devices or (1 if devices.on_cpu() and not run.split_envs else present)


def build_agent(config: Config, environment: Environment) -> tuple[Agent, Any]:
    """The agent and what steps its environments, after every check that costs no time."""
    algorithm, run, offline = config.algorithm, config.run, config.algorithm.offline
    if isinstance(algorithm, DemoSettings):  # Neither a program nor a policy file holds the path.
        algorithm = algorithm.replace(demos="")
    agent = algorithm.build(environment.spec)
    count = agent.env_count
    stepper = _stepper(agent, environment)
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
    if stepper.on_host and (run.batch_seeds or run.split_envs):
        raise UsageError(
            "batch_seeds and split_envs are for JAX environments, and this one steps in Python. "
            "Leave them out: --devices then gives each seed a device."
        )
    if run.split_envs and (run.batch_seeds or not agent.divides):
        raise UsageError(
            "split_envs (--split-envs) is for on-policy agents such as ppo, without --batch-seeds. "
            "Leave it out."
        )
    if run.split_envs and agent.env_count % device_count(run):
        raise UsageError(
            f"With --split-envs, make num_envs a multiple of the {device_count(run)} devices."
        )
    return agent, stepper


def is_batched(run: RunSettings, on_host: bool, size: int, members: int) -> bool:
    suits = not (devices.on_cpu() or on_host or run.split_envs) and size <= BATCHED_BYTES
    return suits and members > 1 if run.batch_seeds is None else run.batch_seeds


def make_plan(config: Config, environment: Environment, demos: Demos | None, gangs: Gangs) -> Plan:
    """Compiles the loop, and refuses a run that cannot fit in memory."""
    (agent, stepper), run = build_agent(config, environment), config.run
    count, cores, offline = agent.env_count, devices.core_count(), config.algorithm.offline
    size, places = state_bytes(stepper, agent, demos), device_count(run)
    _check_room(agent, size)  # Before the wait for the compiler.
    if is_batched(run, stepper.on_host, size, run.seeds * gangs.runs):
        threads = min(run.seeds, MAX_BATCH)
        members = min(threads * gangs.runs, MAX_BATCH)
        places = min(places, members)
        stack = Stack(-(-members // places) * places, places)
        program = compile_program(stepper, agent, demos, Lanes(), stack)
        _check_room(agent, program.bytes)
        gang = gangs.gang(program.chunk, stack, demos and fingerprint(demos))
        return Plan(config, environment, agent, program, threads, Lanes(), 0, demos, places, gang)

    split, places = (places, 1) if run.split_envs else (1, places)
    threads = 1 if run.split_envs else min(run.seeds, max(cores, places))
    workers = environment.choose_workers(
        run.env_workers, count, run.steps, max(cores // threads, 1)
    )
    workers = 0 if offline else workers
    if stepper.on_host and not workers:
        threads = 1  # Python environments in one process would only take turns.
    wanted = min(agent.lanes, devices.MAX_LANES) if devices.on_cpu() and split == 1 else 1
    spread = threads == places == gangs.runs == 1 and agent.spreads
    lanes = Lanes(wanted, min(wanted, devices.available_lanes()) if spread else 1, split=split)
    program = compile_program(stepper, agent, demos, lanes)

    room = _check_room(agent, program.bytes * lanes.count)
    threads = max(1, min(threads, places * room // (2 * program.bytes)))
    demos = jax.device_put(demos, lanes.sharding, may_alias=True)
    return Plan(config, environment, agent, program, threads, lanes, workers, demos, places)
