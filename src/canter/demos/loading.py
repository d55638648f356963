"""From whatever a user gives as `demos` to checked rows."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xxhash

from canter.data.replay import Demos
from canter.demos import episodes, flat
from canter.demos.settings import Needs
from canter.demos.table import Table
from canter.errors import UsageError
from canter.spaces import EnvSpec

FORMS = "Give a Minari id or folder, or D4RL's arrays in an .npz, .hdf5 or .h5 file."
_DAMAGE = (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error)


def load_demos(
    given: Any,
    spec: EnvSpec,
    needs: Needs,
    episode_limit: int | None = None,
    threshold: float | None = None,
    reward_limit: float = np.inf,
) -> Demos:
    name = given if isinstance(given, str) else "given in Python"
    try:
        return _read(given, spec, needs, episode_limit, threshold).finish(reward_limit)
    except UsageError as error:
        raise UsageError(f"Cannot use the demonstrations {name}: {error}") from None
    except _DAMAGE as error:
        raise UsageError(
            f"Cannot read the demonstrations {name} ({error}). If the file is cut short, copy it "
            f"again. {FORMS}"
        ) from None
    except ImportError as error:  # Minari's other formats.
        raise UsageError(f"Cannot read the demonstrations {name}: {error}") from None


def _read(given: Any, spec: EnvSpec, needs: Needs, limit: int | None, above: float | None) -> Table:
    if not isinstance(given, str):
        if isinstance(given, Mapping) or not isinstance(given, Iterable):
            raise UsageError(f"it is a {type(given).__name__}. Give a list of episodes, or a path.")
        listed = list(given)
        return episodes.read_episodes(listed, episodes.count_rows(listed), spec, needs, above)
    if folder := episodes.find_minari(given):
        return episodes.read_episodes(*episodes.open_minari(folder), spec, needs, above)
    path = Path(given).expanduser()
    if not path.is_file():
        is_id = not (path.suffix or path.exists() or path.is_absolute())
        fetch = f" If it is a public dataset's id, first run: minari download {given}"
        raise UsageError(f"there is no such file or Minari dataset. {FORMS}{fetch * is_id}")
    if path.suffix.lower() not in (".npz", *flat.HDF5_SUFFIXES):
        raise UsageError(f"Canter does not read {path.suffix or 'such'} files. {FORMS}")
    with flat.open_columns(path) as columns:
        return flat.read_flat(columns, spec, needs, limit, above)


def fingerprint(demos: Demos) -> str:
    total = xxhash.xxh3_128()
    for array in jax.tree.leaves(demos):
        total.update(np.asarray(array).data)
    return total.hexdigest()
