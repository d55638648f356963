"""What is sent to worker processes, and whether an environment survives the trip."""

import contextlib
import functools
import sys
import types
from typing import Any

import cloudpickle
import numpy as np

from canter.envs import module_state, probe
from canter.envs.protocol import EpisodeSeeds
from canter.envs.shard import LocalShard
from canter.envs.source import EnvSource
from canter.envs.worker import WorkerShard
from canter.errors import UsageError
from canter.spaces import EnvSpec


def build_shard(
    source: EnvSource,
    spec: EnvSpec,
    seeds: EpisodeSeeds,
    start: int,
    width: int,
    lives: bool,
    out: np.ndarray,
) -> LocalShard:
    envs = [source.make() for _ in out]
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise UsageError(
            f"{source.name} returns the same environment each time, and Canter steps "
            f"{width} side by side. Make a new one in each call, or set num_envs=1."
        )
    return LocalShard(envs, spec, seeds, out, start, width, lives=lives)


def check_portable(source: EnvSource) -> None:
    try:
        cloudpickle.dumps(source)
    except Exception as error:
        raise UsageError(
            f"{source.name} cannot be sent to a worker process ({error}). Open files and "
            "connections inside the environment's constructor, or use env_workers=0."
        ) from None


def behaves_alike(source: EnvSource, trial: probe.Trial) -> bool:
    """Whether a copy in a worker repeats this process's trial, from modules in the same state."""
    try:
        build = functools.partial(_repeat_trial, source, trial)
        with contextlib.closing(WorkerShard(build, np.zeros(1), spin=False)) as worker:
            fingerprint, digests = worker.call("report")
        return fingerprint == trial.fingerprint and all(
            module_state.digest(sys.modules[name]) == digest
            for name, digest in digests.items()
            if name in sys.modules
        )
    except Exception:  # Whatever the reason, the environment still works in this process.
        return False


def _repeat_trial(source: EnvSource, trial: probe.Trial, out: np.ndarray) -> Any:
    env = source.make()

    def report() -> tuple[int, dict[str, int]]:
        fingerprint = probe.try_out(env, trial.spec, trial.steps).fingerprint
        names = module_state.modules_behind(env) & sys.modules.keys()
        return fingerprint, {name: module_state.digest(sys.modules[name]) for name in names}

    return types.SimpleNamespace(report=report, close=env.close)
