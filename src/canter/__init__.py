"""Fast deep reinforcement learning on any Gymnasium or JAX environment.

Names load on first use, so that `canter --help` and environment workers never import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from canter.registration import register_with_gymnasium

if TYPE_CHECKING:
    from canter.agents.actor_critic.settings import A2C, PPO
    from canter.agents.algorithm import Algorithm, View
    from canter.agents.aquadem.settings import AQuaDem
    from canter.agents.bc.settings import BC
    from canter.agents.dqn.settings import DQN
    from canter.agents.dreamer.settings import Dreamer
    from canter.agents.option_critic.settings import OptionCritic
    from canter.agents.protocol import Actor, Agent, Context, Tally
    from canter.agents.sac.settings import SAC
    from canter.agents.tandem.performance import relative_performance
    from canter.agents.tandem.settings import Tandem
    from canter.api.looking import check, dream, options, report
    from canter.api.playing import evaluate, export, record, watch
    from canter.api.runs import load_policy, load_run, load_world_model, resume, train
    from canter.api.sweeps import load_sweep, sweep
    from canter.envs.jax_env import JaxEnv
    from canter.errors import Interrupted, TrainingError, UsageError
    from canter.policy.policy import Policy
    from canter.policy.world_model import WorldModel
    from canter.run import Run
    from canter.settings import setting
    from canter.training.evaluation import Evaluation

__all__ = [
    "A2C",
    "BC",
    "DQN",
    "PPO",
    "SAC",
    "AQuaDem",
    "Actor",
    "Agent",
    "Algorithm",
    "Context",
    "Dreamer",
    "Evaluation",
    "Interrupted",
    "JaxEnv",
    "OptionCritic",
    "Policy",
    "Run",
    "Tally",
    "Tandem",
    "TrainingError",
    "UsageError",
    "View",
    "WorldModel",
    "check",
    "dream",
    "evaluate",
    "export",
    "load_policy",
    "load_run",
    "load_sweep",
    "load_world_model",
    "options",
    "record",
    "relative_performance",
    "report",
    "resume",
    "setting",
    "sweep",
    "train",
    "watch",
]

_HOMES = {
    "agents.actor_critic.settings": ("A2C", "PPO"),
    "agents.algorithm": ("Algorithm", "View"),
    "agents.protocol": ("Actor", "Agent", "Context", "Tally"),
    "agents.aquadem.settings": ("AQuaDem",),
    "agents.bc.settings": ("BC",),
    "agents.sac.settings": ("SAC",),
    "agents.dqn.settings": ("DQN",),
    "agents.dreamer.settings": ("Dreamer",),
    "agents.option_critic.settings": ("OptionCritic",),
    "agents.tandem.performance": ("relative_performance",),
    "agents.tandem.settings": ("Tandem",),
    "api.looking": ("check", "dream", "options", "report"),
    "api.playing": ("evaluate", "export", "record", "watch"),
    "api.runs": ("load_policy", "load_run", "load_world_model", "resume", "train"),
    "api.sweeps": ("load_sweep", "sweep"),
    "envs.jax_env": ("JaxEnv",),
    "errors": ("Interrupted", "TrainingError", "UsageError"),
    "policy.policy": ("Policy",),
    "policy.world_model": ("WorldModel",),
    "run": ("Run",),
    "settings": ("setting",),
    "training.evaluation": ("Evaluation",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("canter")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"canter.{module}"), name)
    raise AttributeError(f"module 'canter' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


register_with_gymnasium()
