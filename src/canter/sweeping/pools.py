"""Runs jobs on this machine: on threads, which share compiled programs, or in processes."""

import abc
import contextlib
import dataclasses
import functools
import itertools
import os
import queue
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from canter.sweeping import records
from canter.sweeping.records import Trial
from canter.sweeping.trial import Job, run_job
from canter.training.checkpoint import LATEST
from canter.training.gangs import Gangs

RETRIES = 3  # For a trial whose workers keep dying before it saves anything new.


class WorkerDied(Exception):
    """Its trial goes on from the last checkpoint."""


def _last_save(job: Job) -> int:
    times = [0]
    for path in (job.folder / job.trial.name).glob(f"seed-*/{LATEST}"):
        with contextlib.suppress(FileNotFoundError):
            times.append(path.stat().st_mtime_ns)
    return max(times)


class Pool(abc.ABC):
    """Only `size` jobs are handed out at a time, however many there are."""

    def __init__(self, size: int, stop: threading.Event) -> None:
        self.size, self.stop = size, stop

    @abc.abstractmethod
    def submit(self, job: Job) -> Future[Trial]: ...

    def interrupt(self) -> None:  # noqa: B027
        """Tells the running jobs to save and end, if they cannot see `stop`."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def run(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """The records, in the order that they end in."""
        pending, told = iter(jobs), False
        running: dict[Future[Trial], tuple[Job, int, int]] = {}  # With its deaths, and last save.
        while True:
            for job in itertools.islice(
                pending, 0 if self.stop.is_set() else self.size - len(running)
            ):
                running[self.submit(job)] = job, 0, _last_save(job)
            if not running:
                return
            if self.stop.is_set() and not told:
                told = True
                self.interrupt()
            for future in wait(running, 0.2, FIRST_COMPLETED).done:
                job, deaths, saved = running.pop(future)
                deaths *= (latest := _last_save(job)) == saved
                try:
                    trial, cause = future.result(), "It was interrupted."
                except WorkerDied as error:
                    trial, cause = job.trial, str(error)
                if trial.state != records.WAITING:
                    yield trial
                elif deaths < RETRIES and not self.stop.is_set():
                    running[self.submit(job)] = job, deaths + 1, latest
                elif not self.stop.is_set():
                    error_text = f"Its worker died {deaths + 1} times. {' '.join(cause.split())}"
                    trial = dataclasses.replace(trial, state=records.FAILED, error=error_text)
                    records.write_trial(job.folder, trial)
                    yield trial


class Threads(Pool):
    def __init__(self, size: int, cores: int, stop: threading.Event) -> None:
        super().__init__(size, stop)
        self._executor, self._turns = ThreadPoolExecutor(size), itertools.count()
        self._run = functools.partial(run_job, cores=cores, stop=stop, gangs=Gangs(size))

    def submit(self, job: Job) -> Future[Trial]:
        return self._executor.submit(self._run, job, turn=next(self._turns))

    def close(self) -> None:
        self.stop.set()
        self._executor.shutdown()


def _follow(parent: int) -> None:
    """A worker ends with the driver, and hears Ctrl-C only while it trains."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class Processes(Pool):
    """Each process has an executor of its own, so that a crash touches no other trial."""

    def __init__(self, size: int, cores: int, stop: threading.Event) -> None:
        super().__init__(size, stop)
        self._cores, self._waiters = cores, ThreadPoolExecutor(size)
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        self._busy: set[int] = set()

    def _run(self, job: Job) -> Trial:
        import loky

        try:
            executor = self._idle.get_nowait()
        except queue.Empty:  # Compiled programs would look like a leak, and cost it its life.
            options = {"initargs": (os.getpid(),), "env": {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**62)}}
            executor = loky.ProcessPoolExecutor(1, initializer=_follow, **options)
        number = 0
        try:
            self._busy.add(number := executor.submit(os.getpid).result())
            trial = job.trial
            if not self.stop.is_set():
                trial = executor.submit(run_job, job, self._cores).result()
        except loky.BrokenProcessPool as error:
            raise WorkerDied(str(error)) from None
        finally:
            self._busy.discard(number)
        self._idle.put(executor)
        return trial

    def submit(self, job: Job) -> Future[Trial]:
        return self._waiters.submit(self._run, job)

    def interrupt(self) -> None:
        for number in list(self._busy):
            with contextlib.suppress(ProcessLookupError):
                os.kill(number, signal.SIGTERM)

    def close(self) -> None:
        self.stop.set()
        self.interrupt()
        self._waiters.shutdown()
        while not self._idle.empty():
            self._idle.get().shutdown(kill_workers=True)
