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

from canter.training.ledger import Episodes

_HEADERS = {"episodes": "step,return,length\n", "metrics": "", "timing": "step,seconds\n"}


class Logs:
    def __init__(self, folder: Path, sizes: Mapping[str, int]) -> None:
        self._paths = {name: folder / f"{name}.csv" for name in _HEADERS}
        self._sizes = {}
        self.shortened = []  # Files that someone else has cut or removed since the checkpoint.
        for name, path in self._paths.items():
            with path.open("a+b") as file:
                if (size := sizes.get(name, 0)) > file.tell():
                    self.shortened.append(path)
                    file.seek(0)
                    size = file.read().rfind(b"\n") + 1
                self._sizes[name] = file.truncate(size)
            if not size:
                self._append(name, _HEADERS[name])

    def _append(self, name: str, text: str) -> None:
        try:
            with self._paths[name].open("ab") as file:
                self._sizes[name] += file.write(text.encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._paths[name])) from None

    def add_episodes(self, episodes: Episodes) -> None:
        if count := len(episodes.steps):
            cells: list[Any] = [None] * (3 * count)
            cells[0::3], cells[1::3], cells[2::3] = (column.tolist() for column in episodes)
            self._append("episodes", "%d,%.7g,%d\n" * count % tuple(cells))

    def add_metrics(self, row: Mapping[str, Any], seconds: float) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if not self._sizes["metrics"]:
            writer.writerow(row)
        writer.writerow(f"{x:.7g}" if isinstance(x, float) else x for x in row.values())
        self._append("metrics", text.getvalue())
        self._append("timing", f"{row['step']},{seconds:.4f}\n")

    def sync(self) -> dict[str, int]:
        """Puts the files on the disk, and returns their sizes."""
        for path in self._paths.values():
            with path.open("ab") as file:
                os.fsync(file.fileno())
        return dict(self._sizes)


def read_log(path: Path) -> dict[str, np.ndarray]:
    """A log's columns. Empty cells are NaN, and a line that is still being written is left out."""
    header, *rows = list(csv.reader(path.read_text("utf-8").split("\n")[:-1])) or [[]]
    return {
        name: np.array([row[i] or "nan" for row in rows], float) for i, name in enumerate(header)
    }
