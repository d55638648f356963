"""Refuses a run that does not suit its environment or this machine, before it is compiled."""

from typing import Any

import jax
import psutil
from gymnasium.vector import VectorEnv

from canter import devices
from canter.agents.protocol import Agent
from canter.demos.settings import DemoSettings
from canter.envs.environment import Environment
from canter.envs.idle import Idle
from canter.errors import UsageError
from canter.training.config import Config
from canter.training.settings import RunSettings

MAX_HOST_ENVS = 4096
MAX_ROLLOUT_ROWS = 2**28
ADVISED_SHARE = 0.85  # Of the free memory. The rest is for compiling and for the environments.


def show_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def check_room(agent: Agent, needed: int) -> int:
    """The free bytes, if they are enough."""
    stats = jax.local_devices()[0].memory_stats() or {}
    room: int = stats.get("bytes_limit") or psutil.virtual_memory().available
    if needed > room:
        advice = agent.memory_advice(needed - int(ADVISED_SHARE * room))
        wanted, free = show_bytes(needed), show_bytes(room)
        raise UsageError(f"One seed needs {wanted} of memory, and {free} is free. {advice}")
    return room


def stepper_for(agent: Agent, environment: Environment) -> Any:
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
    stepper = stepper_for(agent, environment)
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
