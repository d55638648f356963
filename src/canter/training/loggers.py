"""Copies the CSV logs to TensorBoard and Weights & Biases, on a thread of its own.

The CSV files stay the record. So what a resumed run rewrites there comes out right here too, and
a logger that fails or hangs costs training nothing.
"""

import contextlib
import importlib.util
import json
import math
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from canter import storage
from canter.errors import UsageError
from canter.imports import install_hint
from canter.training.logs import read_blocks

POLL_SECONDS, PATIENCE_SECONDS = 2.0, 60.0
GROUPS = {"pretraining": "pretraining", "metrics": "train", "evals": "eval"}  # By log.


class TensorBoard:
    """Writes the seed's events anew each time that it starts."""

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        (place := folder / "tensorboard").mkdir(exist_ok=True)
        for old in place.glob("events.out.tfevents.*.canter"):
            old.unlink()
        self._event = Event
        self._file = RecordWriter(
            (place / f"events.out.tfevents.{time.time_ns()}.canter").open("wb")
        )
        self._put(file_version="brain.Event:2")
        # Tells a TensorBoard that is already running to forget the earlier file's points.
        self._put(session_log={"status": "START"})

    def _put(self, **content: Any) -> None:
        self._file.write(self._event(wall_time=time.time(), **content).SerializeToString())

    def write(self, group: str, step: int, values: Mapping[str, float]) -> None:
        scalars = [{"tag": f"{group}/{name}", "simple_value": x} for name, x in values.items()]
        self._put(step=step, summary={"value": scalars})

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class WandB:
    """One W&B run for each seed. It cannot take rows back, so each is only sent once."""

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        import wandb

        self._path, run = folder / "wandb.json", folder.absolute().parent
        fresh = {"format_version": 1, "id": secrets.token_hex(8), "sent": {}}
        self._state: Any = json.loads(self._path.read_text()) if self._path.exists() else fresh
        self.flush()
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "canter"),
            id=str(self._state["id"]),
            name=f"{run.name}/{folder.name}",
            group=run.name,
            dir=folder,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                login_timeout=10,
                x_disable_stats=True,
                x_disable_meta=True,
                x_save_requirements=False,
            ),
        )
        self._run.config.update({**config, "seed": int(folder.name[5:])}, allow_val_change=True)
        for group in GROUPS.values():
            self._run.define_metric(f"{group}/*", step_metric=f"{group}/step")

    def write(self, group: str, step: int, values: Mapping[str, float]) -> None:
        if step > self._state["sent"].get(group, -1):
            self._run.log({f"{group}/{name}": x for name, x in {"step": step, **values}.items()})
            self._state["sent"][group] = step

    def flush(self) -> None:
        storage.write_whole(self._path, json.dumps(self._state).encode())

    def close(self) -> None:
        self._run.finish()


KINDS: dict[str, Any] = {"tensorboard": TensorBoard, "wandb": WandB}


def check_installed(names: tuple[str, ...]) -> None:
    for name in names:
        if not importlib.util.find_spec(name):
            raise UsageError(f"--loggers {name} needs its package. {install_hint(name)}")


class _Copier(threading.Thread):
    """For one kind of logger."""

    def __init__(self, name: str, config: Mapping[str, Any], say: Callable[[str], None]) -> None:
        super().__init__(name=name, daemon=True)
        self.events: queue.SimpleQueue[Path | None] = queue.SimpleQueue()  # Each opens or closes.
        self._config, self._say = config, say
        self._open: dict[Path, tuple[Any, dict[str, int]]] = {}

    def run(self) -> None:
        try:
            while self._take_event():
                for folder in self._open:
                    self._copy(folder)
        except Exception as error:
            self._say(
                f"The logger {self.name} failed, and training goes on without it: {error}. The "
                "CSV files have every row, and `canter resume` sends them again."
            )

    def _take_event(self) -> bool:
        try:
            folder = self.events.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return True
        if folder in self._open:
            self._copy(folder)
            self._open.pop(folder)[0].close()
        elif folder:
            self._open[folder] = KINDS[self.name](folder, self._config), {}
        return folder is not None

    def _copy(self, folder: Path) -> None:
        (logger, places), wrote = self._open[folder], False
        for log, group in GROUPS.items():
            if not (path := folder / f"{log}.csv").exists():
                continue
            for columns, place in read_blocks(path, places.get(log, 0)):
                places[log] = place
                for row in zip(*(column.tolist() for column in columns.values()), strict=True):
                    values = {k: x for k, x in zip(columns, row, strict=True) if not math.isnan(x)}
                    logger.write(group, int(values.pop("step")), values)
                    wrote = True
        if wrote:
            logger.flush()


class Loggers:
    def __init__(
        self, names: tuple[str, ...], config: Mapping[str, Any], say: Callable[[str], None]
    ) -> None:
        self._copiers, self._say = (
            [_Copier(name, config, say) for name in dict.fromkeys(names)],
            say,
        )
        for copier in self._copiers:
            copier.start()

    def _tell(self, event: Path | None) -> None:
        for copier in self._copiers:
            copier.events.put(event)

    @contextlib.contextmanager
    def following(self, folder: Path) -> Iterator[None]:
        """For a seed whose logs have been cut back to its checkpoint."""
        self._tell(folder)
        try:
            yield
        finally:
            self._tell(folder)

    def close(self) -> None:
        self._tell(None)
        for copier in self._copiers:
            while copier.is_alive():
                waiting = copier.events.qsize()
                copier.join(PATIENCE_SECONDS)
                if copier.is_alive() and copier.events.qsize() == waiting:
                    self._say(
                        f"The logger {copier.name} does not answer. `canter resume` sends the rest."
                    )
                    break
