"""One seed's CSV files. A checkpoint records their sizes, and resuming cuts them back to those.

Wall-clock time has a file of its own, so that the others repeat byte for byte.
"""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from canter.envs.atari_scores import human_normalized
from canter.errors import UsageError
from canter.training.ledger import Episodes

BLOCK_BYTES = 2**22
_ALWAYS, _IF_USED = ("episodes", "metrics", "timing"), ("evals", "eval_timing", "pretraining")
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")


def csv_line(cells: Iterable[Any]) -> str:
    """Text that a spreadsheet would run gets an apostrophe in front, which `read_header` drops."""
    cells = (f"'{x}" if isinstance(x, str) and x.startswith(_FORMULA) else x for x in cells)
    text = io.StringIO()
    csv.writer(text).writerow(f"{x:.7g}" if isinstance(x, float) else x for x in cells)
    return text.getvalue().removesuffix("\r\n") + "\n"


def read_header(line: str) -> list[str]:
    return [name.removeprefix("'") for name in next(csv.reader([line]), [])]


def with_info(row: Mapping[str, Any], info: Mapping[str, Any]) -> dict[str, Any]:
    """A field of `info` whose name is taken gets `info_` in front."""
    result = dict(row)
    for name, value in info.items():
        while name in result:
            name = f"info_{name}"
        result[name] = value
    return result


class Logs:
    """`env` is the environment's id, which may have human scores to compare with."""

    def __init__(
        self, folder: Path, sizes: Mapping[str, int], env: object, fields: Sequence[str] = ()
    ) -> None:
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
            columns = dict.fromkeys(["step", "return", "length", *["human_normalized"] * scored])
            self._append("episodes", csv_line(with_info(columns, dict.fromkeys(fields))))

    def _append(self, name: str, text: str) -> None:
        try:
            with self._paths[name].open("ab") as file:
                self._sizes[name] = self._sizes.get(name, 0) + file.write(text.encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._paths[name])) from None

    def add_episodes(self, episodes: Episodes) -> None:
        scores = human_normalized(self._env, episodes.returns)
        columns = [*episodes[:3], *([] if scores is None else [scores]), *episodes.info.T]
        line = f"%d,%.7g,%d{',%.7g' * (len(columns) - 3)}\n"
        if count := len(episodes.steps):
            cells: list[Any] = [None] * (len(columns) * count)
            for index, column in enumerate(columns):
                cells[index :: len(columns)] = column.tolist()
            self._append("episodes", (line * count % tuple(cells)).replace("nan", ""))

    def add_row(self, name: str, row: Mapping[str, Any]) -> None:
        header = csv_line(row)
        if self._sizes.get(name):  # A file keeps the columns that it began with.
            with self._paths[name].open(encoding="utf-8") as file:
                header, row = "", {key: row.get(key) for key in read_header(file.readline())}
        self._append(name, header + csv_line(row.values()))

    def sync(self) -> dict[str, int]:
        """Puts the files on the disk, and returns their sizes."""
        for name in self._sizes:
            with self._paths[name].open("ab") as file:
                os.fsync(file.fileno())
        return dict(self._sizes)


def read_blocks(path: Path, start: int = 0) -> Iterator[tuple[dict[str, np.ndarray], int]]:
    """A log's columns from the byte `start`, in blocks of rows, each with the byte after it.

    Empty cells are NaN, and a line that is still being written is left out.
    """
    with path.open("rb") as file:
        first = file.readline()
        names = read_header(first.decode("utf-8-sig")) if first.endswith(b"\n") else []
        place = file.seek(max(start, len(first) if names else 0))
        yield {name: np.zeros(0) for name in names}, place
        while names and (data := file.read(BLOCK_BYTES) + file.readline()):
            if not (data := data[: data.rfind(b"\n") + 1]):
                break
            place = file.seek(place + len(data))
            text = data.replace(b"\r", b"").replace(b",\n", b",nan\n")
            text = text.replace(b",,", b",nan,").replace(b",,", b",nan,")
            try:
                table = np.loadtxt(io.BytesIO(text), delimiter=",", ndmin=2)
                yield dict(zip(names, table.T, strict=True)), place
            except ValueError as error:
                raise UsageError(
                    f"{path} is not as Canter wrote it ({error}). Restore the file."
                ) from None


def read_log(path: Path) -> dict[str, np.ndarray]:
    blocks = [columns for columns, _ in read_blocks(path)]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
