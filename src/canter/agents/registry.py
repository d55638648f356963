"""Algorithms by name."""

from canter.agents.actor_critic.settings import A2C, PPO
from canter.agents.algorithm import Algorithm
from canter.agents.aquadem.settings import AQuaDem
from canter.agents.bc.settings import BC
from canter.agents.dqn.settings import DQN
from canter.agents.dreamer.settings import Dreamer
from canter.agents.option_critic.settings import OptionCritic
from canter.agents.sac.settings import SAC
from canter.agents.tandem.settings import Tandem
from canter.errors import UsageError, suggest
from canter.imports import import_object

BUILT_IN: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "a2c": A2C,
    "dqn": DQN,
    "tandem": Tandem,
    "option-critic": OptionCritic,
    "aquadem": AQuaDem,
    "sac": SAC,
    "bc": BC,
    "dreamer": Dreamer,
}


def find_algorithm(name: str) -> type[Algorithm]:
    """One of ours, or the user's own as `my_module:MyAgent`, which is imported."""
    if ":" not in name:
        if name.lower() not in BUILT_IN:
            raise UsageError(f"There is no algorithm {name!r}. {suggest(name.lower(), BUILT_IN)}")
        return BUILT_IN[name.lower()]
    found = import_object(name)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UsageError(f"{name} is not an algorithm. Name a subclass of canter.Algorithm.")
    return found


def name_of(cls: type[Algorithm]) -> str:
    names = (name for name, built_in in BUILT_IN.items() if built_in is cls)
    return next(names, f"{cls.__module__}:{cls.__name__}")
