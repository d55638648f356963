"""How a run will use this machine. That can change the rounding of its results, and no more."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from canter import devices
from canter.agents.protocol import Agent
from canter.data.replay import Demos
from canter.demos.loading import fingerprint
from canter.devices import Lanes
from canter.envs.environment import Environment
from canter.envs.idle import Idle
from canter.envs.jax_env import JaxBatch
from canter.envs.protocol import Batch, EpisodeSeeds
from canter.training.config import Config
from canter.training.gangs import Gang, Gangs
from canter.training.program import Program, Stack, compile_program, state_bytes
from canter.training.settings import RunSettings
from canter.training.suitability import build_agent, check_room, device_count, stepper_for

DEMOS_HASH = "demos_hash"
MAX_BATCH = 256
STEPS_FOR_A_WORKER = 20_000
BATCHED_BYTES = 2**24  # A batched loop copies its whole state at every update.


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

    def placed(self, turn: int) -> Plan:
        """The plan for the seed with this turn, on its own device."""
        if self.gang or not (first := turn % self.places):
            return self
        lanes, stepper = (
            dataclasses.replace(self.lanes, first=first),
            stepper_for(self.agent, self.environment),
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


def is_batched(run: RunSettings, on_host: bool, size: int, members: int) -> bool:
    suits = not (devices.on_cpu() or on_host or run.split_envs) and size <= BATCHED_BYTES
    return suits and members > 1 if run.batch_seeds is None else run.batch_seeds


def make_plan(config: Config, environment: Environment, demos: Demos | None, gangs: Gangs) -> Plan:
    """Compiles the loop, and refuses a run that cannot fit in memory."""
    (agent, stepper), run = build_agent(config, environment), config.run
    count, cores, offline = agent.env_count, devices.core_count(), config.algorithm.offline
    size, places = state_bytes(stepper, agent, demos), device_count(run)
    check_room(agent, size)  # Before the wait for the compiler.
    if is_batched(run, stepper.on_host, size, run.seeds * gangs.runs):
        threads = min(run.seeds, MAX_BATCH)
        members = min(threads * gangs.runs, MAX_BATCH)
        places = min(places, members)
        stack = Stack(-(-members // places) * places, places)
        program = compile_program(stepper, agent, demos, Lanes(), stack)
        check_room(agent, program.bytes)
        gang = gangs.gang(program.chunk, stack, demos and fingerprint(demos))
        return Plan(config, environment, agent, program, threads, Lanes(), 0, demos, places, gang)

    split, places = (places, 1) if run.split_envs else (1, places)
    threads = 1 if run.split_envs else min(run.seeds, max(cores, places))
    # Seeds learn side by side only if their environments are in other processes.
    fewest = int(threads > 1 and agent.replays and run.steps >= STEPS_FOR_A_WORKER)
    workers = environment.choose_workers(
        run.env_workers, count, run.steps, max(cores // threads, 1), fewest
    )
    workers = 0 if offline else workers
    if stepper.on_host and not workers:
        threads = 1  # Python environments in one process would only take turns.
    wanted = min(agent.lanes, devices.MAX_LANES) if devices.on_cpu() and split == 1 else 1
    spread = threads == places == gangs.runs == 1 and agent.spreads
    lanes = Lanes(wanted, min(wanted, devices.available_lanes()) if spread else 1, split=split)
    program = compile_program(stepper, agent, demos, lanes)

    room = check_room(agent, program.bytes * lanes.count)
    threads = max(1, min(threads, places * room // (2 * program.bytes)))
    demos = jax.device_put(demos, lanes.sharding, may_alias=True)
    return Plan(config, environment, agent, program, threads, lanes, workers, demos, places)
