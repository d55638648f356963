"""What an agent has learned, apart from its optimisers, its replay and its clocks."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from canter.data.replay import Rows
from canter.errors import UsageError
from canter.policy.policy import Policy
from canter.rl.moments import Moments
from canter.storage import leaf_name
from canter.training.blocks import Blocks
from canter.training.checkpoint import LATEST, read_checkpoint


def learned_names(state: Any) -> list[str]:
    """The leaves of an agent's state that lie in its modules and its running statistics."""

    def is_whole(node: Any) -> bool:
        return isinstance(node, eqx.Module | Moments) or type(node).__module__.startswith("optax")

    return [
        leaf_name((*path, *rest))
        for path, node in jax.tree.leaves_with_path(state, is_whole)
        if isinstance(node, eqx.Module | Moments) and not isinstance(node, Rows)
        for rest, _ in jax.tree.leaves_with_path(node)
    ]


def read_learned(folder: Path, names: Iterable[str]) -> dict[str, Any]:
    """Those of these leaves that a seed's checkpoint has."""
    saved = read_checkpoint(folder, lambda _: None) if (folder / LATEST).exists() else None
    if saved is None:
        raise UsageError(f"{folder} has no {LATEST}, which holds its critic. Restore that file.")
    found = {name: saved.state.get(f"agent.{name}") for name in names}
    return {k: x.load() if isinstance(x, Blocks) else x for k, x in found.items() if x is not None}


class Inspector:
    """Asks the whole agent behind a policy what it thinks."""

    def __init__(self, policy: Policy, folder: Path) -> None:
        like = jax.eval_shape(lambda: policy.agent.init(jax.random.key(0)))
        learned = read_learned(folder, learned_names(like))
        self._policy = policy
        self._state = jax.device_put(
            jax.tree.map_with_path(lambda p, _: learned.get(leaf_name(p)), like)
        )
        self._inspect = jax.jit(lambda state, rows: policy.agent.inspect(state, *rows))

    def __call__(self, observation: Any, memory: Any, action_mask: Any) -> dict[str, Any]:
        policy = self._policy
        thoughts = self._inspect(self._state, policy.one_row(observation, memory, action_mask))
        action = policy.act(observation, memory, action_mask=action_mask)[0]
        return {"action": action} | {name: np.array(x)[0] for name, x in thoughts.items()}
