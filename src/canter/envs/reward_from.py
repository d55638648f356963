"""Takes an environment's reward from a field of its `info`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium

from canter.envs.info import one_number
from canter.errors import UsageError, suggest


def _read(info: Any, field: str) -> Any:
    known = list(map(str, info)) if isinstance(info, Mapping) else []
    if field not in known:
        hint = suggest(field, known) if known else "It is empty."
        raise UsageError(
            f"reward_from (--reward-from) names {field!r}, which a step's info lacks. {hint} "
            "The field is needed at every step."
        )
    return one_number(info, field, "--reward-from")


class RewardFrom(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, field: str) -> None:
        super().__init__(env)
        self._field = field

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not isinstance(result, tuple) or len(result) != 5:
            return result  # The usual checks word the message.
        return result[0], float(_read(result[4], self._field)), *result[2:]


@dataclass(frozen=True)
class JaxRewardFrom:
    env: Any
    field: str

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)

    def step(self, state: Any, action: Any, key: Any) -> Any:
        result = self.env.step(state, action, key)
        if not isinstance(result, tuple) or len(result) != 6:
            return result
        return *result[:2], _read(result[5], self.field), *result[3:]
