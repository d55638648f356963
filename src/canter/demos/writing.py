"""Writes episodes in D4RL's layout or Minari's, without loss."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter.demos import episodes as minari_layout
from canter.demos.flat import FORMAT_VERSION, HDF5_SUFFIXES, VERSION_KEY
from canter.errors import UsageError
from canter.imports import import_extra

Episode = dict[str, Any]  # With Minari's fields.


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` once it is whole."""
    if path.exists():
        raise UsageError(f"{path} already exists. Choose another --out.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Minari cannot write to a relative path.
        folder = tempfile.TemporaryDirectory(dir=path.absolute().parent, prefix=f".{path.name}.")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
    with folder:
        yield (partial := Path(folder.name, path.name))
        partial.rename(path)


def write_episodes(path: Path, episodes: Iterable[Episode], spaces: tuple[Any, Any]) -> None:
    """The suffix picks the layout. `episodes` is only asked for once `path` is known to serve."""
    if (suffix := path.suffix.lower()) not in ("", ".npz", *HDF5_SUFFIXES):
        raise UsageError(
            f"Cannot record to {path}. Name an .npz, .hdf5 or .h5 file, or for Minari a folder "
            "such as demos/pendulum-v0."
        )
    h5py = None if suffix == ".npz" else import_extra("h5py", "demos", f"Writing {path}")
    with _staged(path) as partial:
        if not suffix:
            _write_minari(partial, episodes, spaces)
        elif h5py:
            with h5py.File(partial, "w") as file:
                file.update(_flatten(episodes))
        else:
            with partial.open("wb") as file:
                np.savez(file, allow_pickle=False, **dict(_flatten(episodes)))


def _flatten(episodes: Iterable[Episode]) -> Iterator[tuple[str, np.ndarray]]:
    def steps(episode: Episode) -> dict[str, Any]:
        return {
            "observations": jax.tree.map(lambda x: x[:-1], episode["observations"]),
            "next_observations": jax.tree.map(lambda x: x[1:], episode["observations"]),
            "infos": jax.tree.map(lambda x: x[:-1], episode["infos"]),
            "actions": episode["actions"],
            "rewards": episode["rewards"],
            "terminals": episode["terminations"],
            "timeouts": episode["truncations"],
        }

    yield VERSION_KEY, np.array([FORMAT_VERSION])
    for parts in zip(*(jax.tree.leaves_with_path(steps(x)) for x in episodes), strict=True):
        name = jax.tree_util.keystr(parts[0][0], simple=True, separator="/")
        yield name, np.concatenate([array for _, array in parts])


def _write_minari(folder: Path, episodes: Iterable[Episode], spaces: tuple[Any, Any]) -> None:
    import_extra("PIL", "demos", "A Minari dataset")
    minari = import_extra("minari", "demos", "A Minari dataset")
    folder.mkdir()
    kind = minari.dataset.minari_storage.MinariStorage
    store = kind.new(folder / "data", *spaces, jpeg_encoding=False)
    facts = {"dataset_id": folder.name, "minari_version": minari.__version__}
    store.update_metadata(facts | {minari_layout.VERSION_KEY: FORMAT_VERSION})
    store.update_episodes(minari.data_collector.EpisodeBuffer(**episode) for episode in episodes)
