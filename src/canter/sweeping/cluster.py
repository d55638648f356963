"""Runs jobs as tasks on Ray, which places them and notices when a worker or a node is lost."""

import contextlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from unittest import mock

from canter.errors import UsageError
from canter.imports import import_extra
from canter.sweeping.pools import Pool, WorkerDied
from canter.sweeping.records import Trial
from canter.sweeping.settings import Machines
from canter.sweeping.trial import Job, run_job

LOCAL = "local"
QUEUED = 256  # Tasks that Ray is shown at once, which is the demand that an autoscaler sees.


@contextlib.contextmanager
def on_loopback() -> Iterator[Any]:
    """Gives Ray, such that a cluster which is started meanwhile talks to no other host."""
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On Linux too.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_extra("ray", "ray", "--ray")
    # Without a dashboard, this server only gathers usage statistics. Even with those off, it asks
    # the clouds' metadata addresses where it is running.
    with (
        mock.patch.object(ray._private.node.Node, "start_api_server"),
        mock.patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called")  # Each child runs a program.
        yield ray


def _own_modules() -> list[str]:
    """The modules and packages that were imported from the current folder."""
    home, found = Path.cwd(), set()
    for name, module in list(sys.modules.items()):
        if file := vars(module).get("__file__") if hasattr(module, "__dict__") else None:
            top = home / name.partition(".")[0]
            found |= {
                path for path in (top, top.with_suffix(".py")) if Path(file).is_relative_to(path)
            }
    return sorted(map(str, found))


class Cluster(Pool):
    def __init__(self, machines: Machines, stop: threading.Event) -> None:
        super().__init__(machines.workers or QUEUED, stop)
        self._cores, gpus, address = machines.cpus_per_trial, machines.gpus_per_trial, machines.ray
        if gpus > 1 and gpus % 1:
            raise UsageError("gpus_per_trial is a share of one GPU, or a whole number of them.")
        # Ray hides no GPU from a task that asks for none, and JAX would take most of its memory.
        variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if gpus else {"JAX_PLATFORMS": "cpu"}
        runtime = {"env_vars": variables, "py_modules": _own_modules() or None}
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        with on_loopback() if address == LOCAL else contextlib.nullcontext():
            self._ray = ray = import_extra("ray", "ray", "--ray")
            if ray.is_initialized():
                raise UsageError(
                    "This process is already connected to Ray. Call ray.shutdown() first."
                )
            options = {"include_dashboard": False} if address == LOCAL else {}
            try:
                ray.init(address, runtime_env=runtime, logging_level=logging.ERROR, **options)
            except (ConnectionError, ValueError) as error:
                raise UsageError(
                    f"Cannot join the Ray cluster at {address}: {error} Give the address that "
                    "`ray start --head` showed, or local."
                ) from None
        present = ray.cluster_resources()
        if address == LOCAL and (
            present.get("CPU", 0) < self._cores or present.get("GPU", 0) < gpus
        ):
            ray.shutdown()
            raise UsageError(
                f"A trial asks for {self._cores} cores and {gpus:g} GPUs, and this machine has "
                f"{present.get('CPU', 0):g} and {present.get('GPU', 0):g}. Ask for fewer."
            )
        # The pool counts retries itself. A worker that lives on keeps its compiled programs.
        self._task = ray.remote(
            num_cpus=self._cores, num_gpus=gpus, max_retries=0, max_calls=int(gpus > 0)
        )(run_job)
        self._running: dict[Future[Trial], Any] = {}

    def submit(self, job: Job) -> Future[Trial]:
        result: Future[Trial] = Future()
        errors = self._ray.exceptions

        def relay(done: Future[Trial]) -> None:
            del self._running[result]
            if (error := done.exception()) is None:
                result.set_result(done.result())
            elif isinstance(error, errors.RayTaskError) and not isinstance(
                error, errors.TaskCancelledError
            ):
                result.set_exception(error.cause)
            elif isinstance(error, errors.RuntimeEnvSetupError):
                result.set_exception(error)
            else:
                result.set_exception(WorkerDied(str(error)))

        self._running[result] = reference = self._task.remote(job, self._cores)
        reference.future().add_done_callback(relay)
        return result

    def interrupt(self) -> None:
        for reference in list(self._running.values()):
            self._ray.cancel(reference)

    def close(self) -> None:
        self._ray.shutdown()
