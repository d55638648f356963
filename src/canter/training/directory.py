"""The layout of a run directory, and its one writer."""

import contextlib
import itertools
import re
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from canter.errors import UsageError
from canter.storage import PARTIAL

CONFIG = "config.toml"
WORLD_MODEL = "world_model.safetensors"
_LOCK = ".lock"


def policy_file(name: str) -> str:
    return f"{name}.safetensors"


POLICY = policy_file("policy")


def seed_folder(run: Path, seed: int) -> Path:
    return run / f"seed-{seed}"


def fresh_path(algorithm: str, env: str) -> Path:
    """Makes a new folder under `runs/`."""
    stem = re.sub(r"[^\w.-]+", "-", f"{algorithm}-{env}-{time.strftime('%Y%m%d-%H%M%S')}")
    for number in itertools.count(1):
        path = Path("runs", stem if number == 1 else f"{stem}-{number}")
        if not path.exists():
            try:
                path.mkdir(parents=True)
                break
            except OSError as error:
                if not path.exists():  # Otherwise another run has just taken the name.
                    raise UsageError(
                        f"Cannot make {path}: {error.strerror}. Choose a folder with --out."
                    ) from None
    return path


def check_unused(run: Path, allowed: tuple[str, ...] = ()) -> None:
    if (run / CONFIG).exists():
        raise UsageError(
            f"{run} already holds a run. Continue it with `canter resume {run}`, "
            "or choose another --out."
        )
    leftovers = (
        _LOCK,
        CONFIG + PARTIAL,
        *allowed,
    )  # All that a run killed at its very start leaves.
    if run.is_file() or (run.is_dir() and any(p.name not in leftovers for p in run.iterdir())):
        raise UsageError(f"{run} already exists and is not an empty folder. Choose another --out.")


def check_is_run(run: Path) -> None:
    if not (run / CONFIG).is_file():
        hint = run.parent if (run.parent / CONFIG).is_file() else "the folder that `train` showed"
        raise UsageError(f"{run} is not a run: it has no {CONFIG}. Give {hint}.")


@contextlib.contextmanager
def exclusive(run: Path, patience: float = 0) -> Iterator[None]:
    """The operating system frees the lock when its process ends, however that happens."""
    lock = filelock.FileLock(run / _LOCK, timeout=patience)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another process is training {run}. Wait for it to end, or stop it first."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write to {run}: {error.strerror}. Use another folder.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def claim(run: Path) -> Iterator[None]:
    """Holds a folder for a new run. If that fails before any seed begins, it is free again."""
    existed = run.exists()
    with exclusive(run):
        check_unused(run)
        try:
            yield
        except Exception:
            if not any(run.glob("seed-*")):
                for name in (CONFIG, _LOCK):
                    (run / name).unlink(missing_ok=True)
                if not existed:
                    run.rmdir()
            raise
