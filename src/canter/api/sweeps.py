"""Runs and opens sweeps."""

from collections.abc import Mapping
from typing import Any

from canter.api.runs import AnyPath, as_path
from canter.sweeping.design import Design
from canter.sweeping.driver import run_sweep
from canter.sweeping.results import Sweep
from canter.sweeping.settings import Machines
from canter.training.config import read_toml
from canter.training.progress import Progress


def sweep(
    file: AnyPath | Mapping[str, Any] | None = None,
    *,
    out: AnyPath,
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """Runs a grid or a search in the folder `out`, or continues it there.

    Args:
        file: A sweep file, or its content as a dict.
        out: Each trial is a run in this folder.
        progress: Whether to show a line for each trial on standard error.
        **settings: `workers`, `ray` and the other options of `canter sweep`. All else adds to the
            file's content, such as `env=make_env` or `grid={"epochs": [2, 4]}`.
    """
    return run_file(file, out, progress, True, settings)


def run_file(
    file: Any, out: AnyPath, progress: bool, in_program: bool, settings: Mapping[str, Any]
) -> Sweep:
    content = file or {} if file is None or isinstance(file, Mapping) else read_toml(as_path(file))
    content = {**content, **settings}
    machines = Machines(**{k: content.pop(k) for k in Machines.fields() if k in content})
    return run_sweep(Design.of(content), as_path(out), machines, Progress(progress), in_program)


def load_sweep(path: AnyPath) -> Sweep:
    return Sweep(as_path(path))
