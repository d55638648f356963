"""Trains one seed: compiled chunks, and between them logs, checkpoints and stops."""

import contextlib
import copy
import threading
import time
from pathlib import Path
from typing import Any

import jax

from canter.envs.atari_scores import human_normalized
from canter.policy.policy import MAIN
from canter.training import directory
from canter.training.control import Control
from canter.training.ledger import Ledger
from canter.training.live import Live
from canter.training.loggers import Loggers
from canter.training.logs import with_info
from canter.training.loop import has_begun, trace_capacity
from canter.training.plan import Plan
from canter.training.scoring import Scoring

CHUNK_SECONDS = 0.25  # Also about how long Ctrl-C waits.
PRETRAINING_ROWS = 50
COPIED_BYTES = 2**26  # The largest state that is worth copying before every chunk.


def train_seed(
    plan: Plan,
    run: Path,
    seed: int,
    control: Control,
    deadline: float,
    loggers: Loggers,
) -> None:
    """Continues from the seed's checkpoint, if it has one, until the budget or a stop.

    After the `deadline`, by `time.perf_counter`, it begins no more than a first chunk.
    """
    with contextlib.closing(plan.batch(seed)) as batch:
        live = Live(plan, directory.seed_folder(run, seed), seed, batch, control.progress.say)
        with (
            loggers.following(live.folder),
            plan.gang.membership() if plan.gang else contextlib.nullcontext(),
        ):
            _Trainer(live, control).run(deadline)


class _Trainer:
    def __init__(self, live: Live, control: Control) -> None:
        self.live, self.control, self.progress = live, control, control.progress
        self.plan, self.seed, self.ledger, self.logs = live.plan, live.seed, live.ledger, live.logs
        self.scoring = Scoring(live.plan, live.folder, live.ledger, live.logs)

    def run(self, deadline: float) -> None:
        stop, callback = self.control.stop, self.control.callback
        settings, ledger = self.plan.config.run, self.ledger
        assert settings.log_every
        self.progress.begin(self.seed, ledger.step)
        updates, halted, begun = 1, False, False
        note = "offline" if self.plan.agent.settings.offline else ""
        # Whether a chunk has to end at each row of metrics, because the state is wanted there.
        pauses = bool(callback or self.live.counters() or settings.checkpoint_every < CHUNK_SECONDS)
        # Ctrl-C also reaches a simulator's own processes, which fails the chunk under way.
        fragile = self.plan.environment.may_die and not note
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(self.live.state))
        if self.plan.program.pretrain and not ledger.step:
            halted = not self._pretrain(stop, deadline)
            self.progress.begin(self.seed, 0)
        if not halted:
            self._evaluate_if_due(stop, again=True)
        saved_at = clock = time.perf_counter()
        while ledger.step < settings.steps and not (
            halted or stop.is_set() or self.scoring.reached
        ):
            before = self.live.snapshot() if fragile and size <= COPIED_BYTES else None
            try:
                steps = min(self._next_row if pauses else settings.steps, self.scoring.next_step)
                steps -= ledger.step
                trace = self.live.chunk(self.plan.gang or self.plan.program.chunk, steps, updates)
            except Exception, KeyboardInterrupt:
                if not (fragile and stop.is_set()):
                    raise
                if not before:
                    raise KeyboardInterrupt from None
                self.live.state, envs = before
                self.live.save(envs)
                return
            elapsed = time.perf_counter() - clock
            for part in ledger.split(trace, settings.log_every):
                episodes = ledger.add(part, self.live.fields)
                self.logs.add_episodes(episodes)
                self.progress.advance(self.seed, ledger.step, episodes.returns, note)
                ledger.seconds += elapsed * part.updates / trace.updates
                if ledger.step >= self._next_row:
                    row = self._log(ledger)
                    if callback:
                        policy = self.live.policies()[MAIN]
                        halted = callback(self.seed, ledger.step, row, policy) in (True,)
            clock += elapsed
            fitting = int(trace.updates * CHUNK_SECONDS / elapsed)
            if not begun and (begun := has_begun(self.live.counters())):
                fitting = 1
            updates = self._within_trace(fitting)
            self._evaluate_if_due(stop)
            if clock - saved_at >= self.live.save_after:
                self.live.save()
                saved_at = time.perf_counter()
            halted |= time.perf_counter() > deadline
        if ledger.to_json() != self.live.saved_ledger:
            self.live.save()
        else:  # A kill may have come between the checkpoint and its policy.
            self.live.save_policies(self.live.policies())
        self.progress.end(self.seed)
        if ledger.step < settings.steps and not stop.is_set():
            self._end_early(deadline)

    @property
    def _next_row(self) -> int:
        every, budget = self.plan.config.run.log_every or 1, self.plan.config.run.steps
        return min((self.ledger.logged_step // every + 1) * every, budget)

    def _end_early(self, deadline: float) -> None:
        if self.ledger.step > self.ledger.logged_step:
            self._log(copy.deepcopy(self.ledger))  # After the checkpoint, so resuming drops it.
        resume = f"canter resume {self.live.folder.parent}"
        if self.scoring.reached:
            why = f"it reached a return of {self.plan.config.run.stop_at_return:g}"
            resume += " --stop-at-return none"
        else:
            why = "its time is up" if time.perf_counter() > deadline else "the callback said so"
        self.progress.show(f"seed {self.seed} ends early, as {why}. To go on: {resume}")

    def _pretrain(self, stop: threading.Event, deadline: float) -> bool:
        """Its gradient steps have a ledger and a log of their own. Returns whether it ended."""
        ledger, total = self.ledger.pretraining, self.plan.agent.pretrain_steps or 0
        period, updates = -(-total // PRETRAINING_ROWS), 1
        saved_at = time.perf_counter()
        while ledger.step < total and not stop.is_set():
            started, next_row = time.perf_counter(), min(ledger.logged_step + period, total)
            trace = self.live.chunk(self.plan.program.pretrain, next_row - ledger.step, updates)
            nothing = ledger.add(trace).returns
            self.progress.advance(self.seed, 0, nothing, f"pretraining, {ledger.step / total:.0%}")
            self.ledger.seconds += (elapsed := time.perf_counter() - started)
            updates = self._within_trace(int(trace.updates * CHUNK_SECONDS / elapsed))
            if ledger.step == next_row:
                row = ledger.close_interval()
                self.logs.add_row("pretraining", {k: row[k] for k in ("step", *trace.names)})
            if started + elapsed - saved_at >= self.live.save_after:
                self.live.save()
                saved_at = time.perf_counter()
            if time.perf_counter() > deadline:
                break
        if ledger.step == total:
            self.live.state = self.plan.program.conclude(
                self.live.state, self.live.agent, self.plan.demos
            )
        return bool(ledger.step == total)

    def _within_trace(self, updates: int) -> int:
        return min(max(updates, 1), trace_capacity(self.plan.agent))

    def _log(self, ledger: Ledger) -> dict[str, Any]:
        logged = dict(zip(self.live.columns, ledger.info_means(), strict=True))
        row = ledger.close_interval() | self.live.counters()
        if (score := human_normalized(self.plan.config.source.env, row["return"] or 0)) is not None:
            row["human_normalized"] = None if row["return"] is None else score
        self.logs.add_row("metrics", row := with_info(row, logged))
        self.logs.add_row("timing", {"step": row["step"], "seconds": f"{self.ledger.seconds:.4f}"})
        return row

    def _evaluate_if_due(self, stop: threading.Event, again: bool = False) -> None:
        """A stop drops the evaluation, which is then the first thing that resuming does."""
        if due := self.ledger.step >= self.scoring.next_step and not stop.is_set():
            try:
                self.scoring.evaluate(self.live.policies(), stop)
            except Exception, KeyboardInterrupt:
                if not stop.is_set():
                    raise
        if (due or again) and self.ledger.step < self.plan.config.run.steps:
            self.control.evaluated(self.seed)
