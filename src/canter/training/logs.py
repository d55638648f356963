"""One seed's CSV files. A checkpoint records their sizes, and resuming cuts them back to those.

Wall-clock time has a file of its own, so that the others repeat byte for byte.
"""

import csv
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter.envs.atari_scores import human_normalized
from canter.training.ledger import Episodes

_ALWAYS, _IF_USED = ("episodes", "metrics", "timing"), ("evals", "eval_timing", "pretraining")


class Logs:
    """`env` is the environment's id, which may have human scores to compare with."""

    def __init__(self, folder: Path, sizes: Mapping[str, int], env: object) -> None:
        self._paths, self._env = {name: folder / f"{name}.csv" for name in _ALWAYS + _IF_USED}, env
        self._sizes = {}
        self.shortened = []  # Files that someone else has cut or removed since the checkpoint.
        for name, path in self._paths.items():
            if name in _IF_USED and not (path.exists() or sizes.get(name)):
                continue
            with path.open("a+b") as file:
                if (size := sizes.get(name, 0)) > file.tell():
                    self.shortened.append(path)
                    file.seek(0)
                    size = file.read().rfind(b"\n") + 1
                self._sizes[name] = file.truncate(size)
        if not self._sizes["episodes"]:
            scored = human_normalized(env, 0) is not None
            self._append("episodes", f"step,return,length{',human_normalized' * scored}\n")

    def _append(self, name: str, text: str) -> None:
        try:
            with self._paths[name].open("ab") as file:
                self._sizes[name] = self._sizes.get(name, 0) + file.write(text.encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._paths[name])) from None

    def add_episodes(self, episodes: Episodes) -> None:
        columns, line = list(episodes), "%d,%.7g,%d\n"
        if (scores := human_normalized(self._env, episodes.returns)) is not None:
            columns, line = [*columns, scores], "%d,%.7g,%d,%.7g\n"
        if count := len(episodes.steps):
            cells: list[Any] = [None] * (len(columns) * count)
            for index, column in enumerate(columns):
                cells[index :: len(columns)] = column.tolist()
            self._append("episodes", line * count % tuple(cells))

    def add_row(self, name: str, row: Mapping[str, Any]) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if self._sizes.get(name):  # A file keeps the columns that it began with.
            with self._paths[name].open(encoding="utf-8") as file:
                row = {column: row.get(column) for column in next(csv.reader(file))}
        else:
            writer.writerow(row)
        writer.writerow(f"{x:.7g}" if isinstance(x, float) else x for x in row.values())
        self._append(name, text.getvalue())

    def sync(self) -> dict[str, int]:
        """Puts the files on the disk, and returns their sizes."""
        for name in self._sizes:
            with self._paths[name].open("ab") as file:
                os.fsync(file.fileno())
        return dict(self._sizes)


def read_log(path: Path) -> dict[str, np.ndarray]:
    """A log's columns. Empty cells are NaN, and a line that is still being written is left out."""
    header, *rows = list(csv.reader(path.read_text("utf-8").split("\n")[:-1])) or [[]]
    return {
        name: np.array([row[i] or "nan" for row in rows], float) for i, name in enumerate(header)
    }
