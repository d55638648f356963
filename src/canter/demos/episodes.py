"""Minari's layout: episodes, each with one more observation than it has actions."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter import storage
from canter.demos.flat import ENDINGS, FORMAT_VERSION, field_name
from canter.demos.settings import Needs
from canter.demos.table import Table, read_flags
from canter.errors import UsageError
from canter.imports import import_extra
from canter.spaces import MASK_KEY, EnvSpec

METADATA, VERSION_KEY = "metadata.json", "canter_format_version"


def _field(episode: Any, *names: str) -> Any:
    get = episode.get if isinstance(episode, Mapping) else lambda name: getattr(episode, name, None)
    return next((value for name in names if (value := get(name)) is not None), None)


def _array(number: int, name: str, value: Any, path: tuple[Any, ...] = ()) -> np.ndarray:
    """`path` leads into a dict or tuple of arrays, or into each item of a list."""

    def inside(item: Any) -> Any:
        for key in path:
            item = item[key]
        return item

    if value is not None:
        with contextlib.suppress(LookupError, TypeError, ValueError):
            listed = path and isinstance(value, list)
            return np.atleast_1d(list(map(inside, value)) if listed else inside(value))
    raise UsageError(
        f"in episode {number}, {name} is missing or uneven. An episode is a dict of observations, "
        "actions, rewards and terminations, each an array with a row per step."
    )


def count_rows(episodes: list[Any]) -> int:
    if not episodes:
        raise UsageError("it holds no episodes. Give at least one.")
    return sum(len(_array(k, "actions", _field(x, "actions"))) + 1 for k, x in enumerate(episodes))


def read_episodes(
    episodes: Iterable[Any], rows: int, spec: EnvSpec, needs: Needs, above: float | None
) -> Table:
    table, start = Table(spec, rows), 0
    for number, episode in enumerate(episodes):
        actions = _array(number, "actions", _field(episode, "actions"))
        own = np.arange(start, start := start + len(actions) + 1)
        if start > rows:
            break
        table.last[own[-1]] = True
        try:
            _put_episode(table, number, episode, actions, own, needs, above)
        except UsageError as error:
            named = str(error).startswith("in episode")
            raise UsageError(str(error) if named else f"in episode {number}, {error}") from None
    if start != rows:
        raise UsageError(f"its {METADATA} miscounts its steps. Make or download it again.")
    return table


def _put_episode(
    table: Table,
    number: int,
    episode: Any,
    actions: np.ndarray,
    rows: np.ndarray,
    needs: Needs,
    above: float | None,
) -> None:
    place, observations = f"episode {number}, step {{}}".format, _field(episode, "observations")
    for index, entry in enumerate(table.spec.observations):
        name = field_name("observations", entry)
        column = _array(number, name, observations, entry.path)
        if len(column) != len(rows):
            raise UsageError(
                f"{name} has {len(column):,} rows for {len(actions):,} actions. It needs one more "
                "than them, for the final observation."
            )
        table.put_observations(index, name, column, rows, place)
    table.put_actions(actions, rows[:-1], place)
    if needs.rewards:
        rewards = _array(number, "rewards", _field(episode, "rewards"))
        table.put_rewards(rewards, rows[1:], place, above)
    if needs.transitions:
        column = _array(number, "terminations", _field(episode, *ENDINGS[0]))
        table.terminal[rows[1:]] = ended = read_flags("terminations", column, len(actions), place)
        if ended[:-1].any():
            raise UsageError(f"terminations is set at step {ended.argmax()}. Split it there.")
    for holder in (observations, _field(episode, "infos")) if table.spec.masked else ():
        sample = holder[0] if isinstance(holder, list) and holder else holder
        if isinstance(sample, Mapping) and MASK_KEY in sample:
            masks = _array(number, MASK_KEY, holder, (MASK_KEY,))
            return table.put_masks(MASK_KEY, masks, rows, place)
    return None


def find_minari(name: str) -> Path | None:
    """The data folder of a local dataset, given its id or a path in it."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    path = Path(name).expanduser()
    inside = path.name in (METADATA, "main_data.hdf5")
    folders = [path.parent] if inside else [path / "data", path, root / name / "data"]
    return next((folder for folder in folders if (folder / METADATA).is_file()), None)


def open_minari(folder: Path) -> tuple[Iterable[Any], int]:
    """Its episodes, which are read one at a time, and its rows."""
    for package in ("h5py", "PIL"):
        import_extra(package, "demos", "A Minari dataset")
    kind = import_extra("minari.dataset.minari_storage", "demos", "A Minari dataset").MinariStorage
    facts = kind.read_raw_metadata(folder)
    storage.check_version(Path("it"), facts.get(VERSION_KEY, FORMAT_VERSION), FORMAT_VERSION)
    if not {"observation_space", "action_space"} <= facts.keys():
        raise UsageError(
            f"its {METADATA} lacks the spaces, so Minari would import the environment that it "
            "names, and data never causes an import. If you trust that code, pass "
            "demos=minari.load_dataset(...) in Python."
        )
    count = int(facts["total_episodes"])
    return kind.read(folder).get_episodes(range(count)), int(facts["total_steps"]) + count
