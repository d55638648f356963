"""Settings of the agents that read demonstrations."""

from dataclasses import dataclass
from typing import NamedTuple

from canter.settings import Settings, setting

FROM_PYTHON = "<episodes given in Python>"  # What a config file holds in their place.


class Needs(NamedTuple):
    """What an agent reads of demonstrations, beyond observations and actions."""

    transitions: bool  # Where each step led, and whether the episode ended there.
    rewards: bool


@dataclass(frozen=True, kw_only=True)
class DemoSettings(Settings):
    demos: str = setting(
        "",
        "Demonstrations: a Minari id or folder, or D4RL's arrays in an .npz or HDF5 file.",
        resumable=True,  # They may move. A checkpoint knows them by their hash.
    )
    demo_reward_threshold: float | None = setting(
        None,
        "Makes their rewards 1 above this, and otherwise 0. Auto: they stay as they are.",
        traced=False,
    )
