"""An environment that has been tried out, and from which batches are made."""

import abc
import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from canter import devices
from canter.envs import module_state, probe, remote
from canter.envs.callback import HostStepper
from canter.envs.describe import describe, mark_stacks
from canter.envs.host import HostBatch
from canter.envs.info import check_reported
from canter.envs.jax_env import JaxBatch, JaxStepper, describe_jax, info_shapes
from canter.envs.protocol import Batch, EpisodeSeeds, Stepper
from canter.envs.records import find_mask, record_dtype
from canter.envs.shard import LocalShard, Shard
from canter.envs.source import EnvSource, is_jax_env
from canter.envs.vector_shard import VectorShard, check_autoreset, vector_mask_method
from canter.envs.worker import WorkerShard
from canter.errors import UsageError
from canter.spaces import EnvSpec, InfoField

# Workers pay off when each has this much to do per tick, and there is this much to do in all.
WORKER_TICK_SECONDS = 15e-6
WORKER_TOTAL_SECONDS = 1.5
MAX_WAITING_WORKERS = 32


class Environment(abc.ABC):
    """What all kinds have in common. `open_environment` picks the kind."""

    source: EnvSource
    spec: EnvSpec
    kind: str
    fixed_count: int | None = None  # A VectorEnv comes with its number of environments.
    episode_limit: int | None = None
    placement = ""  # Why it gets no workers, if they would have paid.
    may_die = False  # Whether it could have processes of its own, which a signal would end.

    def end_at_lost_lives(self) -> None:
        """Makes a row terminal, without a reset, where `info["lives"]` falls."""
        raise UsageError(
            "end_on_life_loss (--end-on-life-loss) needs a Gymnasium environment whose info has "
            f"'lives', and {self.source.name} is not one. Leave the setting out."
        )

    def log(self, fields: Sequence[InfoField]) -> None:
        """Makes rows carry these fields of `info`."""
        if not all(field.rare for field in fields):
            with contextlib.closing(self._infos()) as steps:
                check_reported(fields, steps)
        self.spec = replace(self.spec, logged=tuple(fields))

    def _infos(self) -> Generator[tuple[Any, bool]]:
        """The `info` of each step of random play, and whether an episode ends there."""
        yield from ()  # A VectorEnv is the user's own object, which random steps would change.

    def stepper(self, count: int) -> Stepper:
        return HostStepper(self.spec, count, in_place=devices.on_cpu())

    @abc.abstractmethod
    def batch(self, count: int, seeds: EpisodeSeeds, workers: int = 0, alone: bool = True) -> Batch:
        """`count` environments, spread over `workers` processes.

        If the batch is `alone` on the machine, it may keep all of its cores busy.
        """

    def choose_workers(
        self, wanted: int | None, count: int, steps: int, cores: int, fewest: int = 0
    ) -> int:
        """The worker processes for a batch of `count` that has `cores` and `steps` to take.

        It gets the `fewest` even if its steps are too cheap to pay for them.
        """
        if wanted:
            raise UsageError(
                f"env_workers (--env-workers) is for single Gymnasium environments, and "
                f"{self.source.name} is a {self.kind}. Leave the setting out."
            )
        return 0


def open_environment(source: EnvSource, keys: Sequence[str] | None = ()) -> Environment:
    devices.start()
    env = source.make()
    if is_jax_env(env):
        return JaxEnvironment(source, env, keys)
    if isinstance(env, VectorEnv):
        return VectorEnvironment(source, env, keys)
    with contextlib.closing(env):
        return GymnasiumEnvironment(source, env, keys)


def _spaces(env: Any) -> tuple[Any, Any]:
    for name in ("observation_space", "action_space"):
        if getattr(env, name, None) is None:
            raise UsageError(f"The environment has no {name}. Set self.{name} in __init__.")
    return env.observation_space, env.action_space


class JaxEnvironment(Environment):
    kind = "JAX environment"

    def __init__(self, source: EnvSource, env: Any, keys: Sequence[str] | None) -> None:
        self.source, self.env = source, env
        self.spec = describe_jax(env, keys)
        self.episode_limit = getattr(env, "max_episode_steps", None)
        by_id = isinstance(source.env, str) and "from_python" not in source.to_text()
        self._identity = str(source) if by_id else object()

    def _infos(self) -> Generator[tuple[Any, bool]]:
        yield info_shapes(self.env, self.spec), True  # Every step has the same fields.

    def stepper(self, count: int) -> JaxStepper:
        return JaxStepper(self.env, self.spec, count, self._identity)

    def batch(self, count: int, seeds: EpisodeSeeds, workers: int = 0, alone: bool = True) -> Batch:
        return JaxBatch(self.stepper(count), seeds)


class GymnasiumEnvironment(Environment):
    kind = "Gymnasium environment"

    def __init__(self, source: EnvSource, env: Any, keys: Sequence[str] | None) -> None:
        self.source, self.may_die = source, not source.is_stock
        self._trial = probe.try_out(env, mark_stacks(describe(*_spaces(env), keys), env))
        self.spec, self._module = self._trial.spec, type(env.unwrapped).__module__
        self.episode_limit = getattr(env.spec, "max_episode_steps", None)
        self._lives = False

    def end_at_lost_lives(self) -> None:
        if not self._trial.has_lives:
            super().end_at_lost_lives()
        self._lives = True

    def _infos(self) -> Generator[tuple[Any, bool]]:
        with contextlib.closing(self.source.make()) as env:
            for moment in probe.play(env, self.spec, seed=0):
                if not moment.first:
                    yield moment.info, bool(moment.terminated or moment.truncated)

    def choose_workers(
        self, wanted: int | None, count: int, steps: int, cores: int, fewest: int = 0
    ) -> int:
        if wanted is not None:
            if wanted:
                remote.check_portable(self.source)
            return min(wanted, count)
        seconds = self._trial.step_seconds
        if self._trial.mostly_waits:
            workers = min(count, MAX_WAITING_WORKERS)
        else:
            workers = min(count, cores, int(count * seconds / WORKER_TICK_SECONDS))
        too_few = workers < min(2, cores) or devices.core_count() == 1 == workers
        if too_few or steps * seconds < WORKER_TOTAL_SECONDS:
            workers = fewest
        if not workers:
            return 0
        if not self.same_in_a_worker:
            self.placement = ", in this process because a worker's copy would differ"
            return 0
        # One of Gymnasium's own can step on any thread, so this process takes a share.
        return workers - 1 if self.source.is_stock and workers > 1 else workers

    @functools.cached_property
    def same_in_a_worker(self) -> bool:
        """A copy in another process misses whatever the user's program changed in this one."""
        if self.source.is_stock:
            return module_state.is_pristine(self._module)
        return remote.behaves_alike(self.source, self._trial)

    def batch(self, count: int, seeds: EpisodeSeeds, workers: int = 0, alone: bool = True) -> Batch:
        records = np.zeros(count, record_dtype(self.spec))
        here = not workers or (alone and self.source.is_stock and workers < count)
        edges = np.linspace(0, count, workers + here + 1).round().astype(int).tolist()
        shards: list[tuple[Shard, slice]] = []
        with contextlib.ExitStack() as on_failure:
            for index, (start, end) in enumerate(itertools.pairwise(edges)):
                build = functools.partial(
                    remote.build_shard, self.source, self.spec, seeds, start, count, self._lives
                )
                out = records[start:end]
                shard = WorkerShard(build, out, alone) if index < workers else build(out)
                on_failure.callback(shard.close)
                shards.append((shard, slice(start, end)))
            on_failure.pop_all()
        return HostBatch(self.spec, records, shards, any_thread=self.source.is_stock or not here)


class VectorEnvironment(Environment):
    kind, may_die = "VectorEnv", True

    def __init__(self, source: EnvSource, envs: Any, keys: Sequence[str] | None) -> None:
        self.source, self.fixed_count = source, envs.num_envs
        self._owned = not isinstance(source.env, VectorEnv)
        spec = describe(envs.single_observation_space, envs.single_action_space, keys)
        try:
            if self._members(envs) is None:
                check_autoreset(envs)
            observation, info = envs.reset(seed=0)
            mask = find_mask(observation, info, vector_mask_method(envs))
            self.spec = replace(spec, masked=bool(spec.mask_parts) and mask is not None)
        finally:
            if self._owned:
                envs.close()

    @staticmethod
    def _members(envs: Any) -> Sequence[Callable[[], Any]] | None:
        """Functions that give the single environments, where stepping those is as good or better.

        It makes any autoreset mode work, and resuming exact.
        """
        if type(envs) is SyncVectorEnv:
            return [functools.partial(lambda env: env, env) for env in envs.envs]
        if type(envs) is AsyncVectorEnv and envs.autoreset_mode != AutoresetMode.NEXT_STEP:
            return envs.env_fns
        return None

    def batch(self, count: int, seeds: EpisodeSeeds, workers: int = 0, alone: bool = True) -> Batch:
        envs = self.source.make()
        records = np.zeros(count, record_dtype(self.spec))
        shard: Shard
        if members := self._members(envs):
            singles = [make() for make in members]
            owned = self._owned or type(envs) is AsyncVectorEnv
            shard = LocalShard(singles, self.spec, seeds, records, 0, count, owned)
            if self._owned and type(envs) is AsyncVectorEnv:
                envs.close()
        else:
            shard = VectorShard(envs, self.spec, seeds, records, self._owned)
        return HostBatch(self.spec, records, [(shard, slice(0, count))], any_thread=False)
