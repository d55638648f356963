"""Numbers that an environment reports in `info`."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from canter.errors import UsageError, suggest
from canter.spaces import Array, InfoField

MAX_FIELDS = 64
SEARCH_EPISODES, SEARCH_SECONDS = 3, 2.0


def parse_fields(texts: Sequence[str], rare: bool = False) -> tuple[InfoField, ...]:
    """From `name`, `name:last` or `name:sum`. A `?` after the name marks a rare field."""
    fields = []
    for text in dict.fromkeys(texts):
        key = text.removesuffix(":sum") if text.endswith(":sum") else text.removesuffix(":last")
        if not (key.removesuffix("?") and key.isprintable()):
            raise UsageError(f"log_info (--log-info) takes names of fields of info, not {text!r}.")
        fields.append((key.removesuffix("?"), text.endswith(":sum"), rare or key.endswith("?")))
    if len(fields) > MAX_FIELDS:
        raise UsageError(f"log_info (--log-info) takes up to {MAX_FIELDS} fields. Name fewer.")
    lasts = {key for key, summed, _ in fields if not summed}
    named = {f"{f[0]}:sum" if f[1] and f[0] in lasts else f[0]: f for f in fields}
    return tuple(InfoField(*field, column) for column, field in named.items())


def one_number(info: Mapping[str, Any], key: str, flag: str) -> Array:
    value = info[key]
    array = value if hasattr(value, "dtype") else np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"info[{key!r}] is {value!r}. For {flag}, make it one number.")
    return array.reshape(())


def read_fields(fields: Sequence[InfoField], info: Mapping[str, Any]) -> list[Any]:
    """NaN where a field is absent or None."""
    values = []
    for field in fields:
        value = info.get(field.key)
        if type(value) not in (float, int):
            value = np.nan if value is None else one_number(info, field.key, "--log-info")
        values.append(value)
    return values


def fold(fields: Sequence[InfoField], so_far: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Episodes' values [..., fields] after another step."""
    summed = [field.summed for field in fields]
    return np.where(np.isnan(new), so_far, np.where(summed, so_far + new, new))


def blank(fields: Sequence[InfoField]) -> np.ndarray:
    return np.array([0 if field.summed else np.nan for field in fields])


def check_reported(fields: Sequence[InfoField], steps: Iterable[tuple[Any, bool]]) -> None:
    """Refuses a field that whole episodes go without. A step is its info, and if it is last."""
    wanted, episodes = [field.key for field in fields if not field.rare], 0
    seen: set[str] = set()
    deadline = time.perf_counter() + SEARCH_SECONDS
    for info, last in steps:
        read_fields(fields, info)
        seen, episodes = seen | set(map(str, info)), episodes + last
        if seen.issuperset(wanted) or episodes >= SEARCH_EPISODES or time.perf_counter() > deadline:
            break
    if episodes and (key := next((key for key in wanted if key not in seen), None)):
        hint = suggest(key, sorted(seen)) if seen else "It is always empty."
        if key.rpartition(":")[0] in seen:
            hint = "Write name for the last value, or name:sum for the total."
        raise UsageError(
            f"log_info (--log-info) names {key!r}, which no step's info had in random play. "
            f"{hint} If it is only rare, write '{key}?'."
        )
