"""Trains, resumes and opens runs."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from canter.agents.algorithm import Algorithm
from canter.envs.source import Wrapper
from canter.policy.files import OwnCode
from canter.policy.policy import Policy, read_policy
from canter.policy.world_model import WorldModel, read_world_model
from canter.run import Run
from canter.training import launch
from canter.training.config import Config, read_toml
from canter.training.control import Callback, Control
from canter.training.progress import Progress
from canter.training.warm_start import inherited_settings

type AnyPath = str | PathLike[str]
type AgentName = str | type[Algorithm] | None


def as_path(path: AnyPath) -> Path:
    return Path(path).expanduser()


def train(
    algorithm: str | Algorithm | type[Algorithm] | None = None,
    env: Any = None,
    *,
    out: AnyPath | None = None,
    config: AnyPath | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Trains an agent and returns its run.

    Args:
        algorithm: A name, `"my_module:MyAgent"`, or typed settings such as `canter.PPO()`.
        env: An id, a function that returns a `gymnasium.Env`, a `VectorEnv` or a JAX environment.
        out: The run's folder. By default, a new one under `runs/`.
        config: A TOML file of settings, such as another run's `config.toml`.
        callback: Called as `callback(seed, step, metrics, policy)` at each logging interval.
            Returning True stops that seed.
        progress: Whether to show progress on standard error.
        **settings: `steps`, `seed`, `seeds`, `preset`, `env_args`, `wrappers`, and whatever else
            `canter train ALGORITHM --help` lists. They beat `config`, which beats the preset.
    """
    stored = read_toml(as_path(config)) if config else {}
    merged = Config.merge(
        stored, {"algorithm": algorithm, "env": env, **settings}, inherited_settings
    )
    folder = None if out is None else as_path(out)
    return Run.trained_with(*launch.start(merged, folder, Control(Progress(progress), callback)))


def resume(
    run: AnyPath | Run,
    *,
    env: Any = None,
    agent: AgentName = None,
    callback: Callback | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Continues a run from its checkpoints, to `steps` in total if that is given.

    What was given as a Python object (`env`, `env_args`, `wrappers`, `encoder`) is passed again.
    Of the other settings, numbers such as `learning_rate` may change; the network's shape
    may not.
    """
    changes = {"algorithm": agent, "env": env, **settings}
    return Run.trained_with(
        *launch.carry_on(as_path(run), changes, Control(Progress(progress), callback))
    )


def load_run(
    path: AnyPath,
    *,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    agent: AgentName = None,
    encoder: Any = None,
) -> Run:
    """Opens a run. The keywords supply again what was given as a Python object."""
    return Run(
        as_path(path),
        {"env": env, "env_args": env_args, "wrappers": wrappers},
        OwnCode(agent, encoder),
    )


def load_policy(path: AnyPath, *, agent: AgentName = None, encoder: Any = None) -> Policy:
    """Loads a policy file, or the first seed's policy of a run directory."""
    place, own = as_path(path), OwnCode(agent, encoder)
    return Run(place, own=own).policy() if place.is_dir() else read_policy(place, own)


def load_world_model(path: AnyPath, *, agent: AgentName = None, encoder: Any = None) -> WorldModel:
    """Loads a world model's file, or the first seed's world model of a run directory."""
    place, own = as_path(path), OwnCode(agent, encoder)
    return Run(place, own=own).world_model() if place.is_dir() else read_world_model(place, own)
