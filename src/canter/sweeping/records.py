"""A sweep's folder: what it was asked for, and a small record of each trial."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from canter import storage
from canter.errors import UsageError
from canter.training import directory

FORMAT_VERSION = 1
DESIGN, RECORDS, WINNERS = "sweep.json", "records", "winners"
WAITING, DONE, PRUNED, FAILED = "waiting", "done", "pruned", "failed"


@dataclass(frozen=True)
class Trial:
    name: str  # The path of its run, within the sweep's folder.
    settings: dict[str, Any]  # Those that the sweep chose.
    state: str = WAITING
    task: str = ""
    returns: list[float] = field(default_factory=list)  # Each seed's, in the final evaluation.
    progress: list[float] = field(default_factory=list)  # The first seed's evaluations.
    error: str = ""
    drawn: dict[str, Any] = field(default_factory=dict)  # The same as `settings`, as Optuna has it.

    @property
    def score(self) -> float | None:
        return float(np.mean(self.returns)) if self.state == DONE else None

    @property
    def is_winner(self) -> bool:
        """Whether it is the best trial once more, on fresh seeds."""
        return self.name.startswith(f"{WINNERS}/")


def _read(path: Path) -> dict[str, Any]:
    try:
        content = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged ({error}). Restore it, or delete it and sweep again."
        ) from None
    storage.check_version(path, content.pop("format_version", None), FORMAT_VERSION)
    return content


def _write(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    storage.write_whole(
        path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1).encode()
    )


def write_trial(folder: Path, trial: Trial) -> None:
    _write(folder / RECORDS / f"{trial.name}.json", dataclasses.asdict(trial))


def read_trial(folder: Path, name: str) -> Trial | None:
    path = folder / RECORDS / f"{name}.json"
    return Trial(**_read(path)) if path.exists() else None


def read_trials(folder: Path) -> list[Trial]:
    return [Trial(**_read(path)) for path in sorted((folder / RECORDS).rglob("*.json"))]


def is_sweep(folder: Path) -> bool:
    return (folder / DESIGN).is_file()


def check_folder(folder: Path, identity: dict[str, Any]) -> None:
    if not is_sweep(folder):
        directory.check_unused(folder, (DESIGN + storage.PARTIAL, DESIGN + ".lock"))
        return
    earlier = _read(folder / DESIGN)["design"]
    if name := next((k for k in earlier | identity if earlier.get(k) != identity.get(k)), None):
        old, new = (design.get(name, "not given") for design in (earlier, identity))
        raise UsageError(
            f"{folder} holds a sweep in which {name} was {old}, and now it is {new}. A sweep can "
            "only gain trials and values in its grid. Change it back, or choose another --out."
        )


def claim_folder(folder: Path, identity: dict[str, Any]) -> None:
    """The parts of a job array may all come here at once."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / f"{DESIGN}.lock"):
            check_folder(folder, identity)
            if not is_sweep(folder):
                _write(folder / DESIGN, {"design": identity})
    except OSError as error:
        raise UsageError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from None
