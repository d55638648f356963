"""Trains one seed: compiled chunks, and between them logs, checkpoints and stops."""

import contextlib
import copy
import threading
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter import storage
from canter.envs.atari_scores import human_normalized
from canter.envs.protocol import Batch
from canter.policy.policy import MAIN, Policy, all_actors
from canter.policy.world_model import WorldModel
from canter.training import directory, faults
from canter.training.blocks import LARGE_BYTES, Blocks
from canter.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from canter.training.control import Control
from canter.training.ledger import Ledger
from canter.training.loggers import Loggers
from canter.training.logs import Logs, with_info
from canter.training.loop import Orders, RunState, Trace, has_begun, trace_capacity
from canter.training.plan import Plan
from canter.training.scoring import Scoring

CHUNK_SECONDS = 0.25  # Also about how long Ctrl-C waits.
PRETRAINING_ROWS = 50
SAVING_SHARE = 0.03  # Checkpoints are spaced out so that replay takes no more of the time.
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
        trainer = _Trainer(plan, directory.seed_folder(run, seed), seed, batch, control)
        with (
            loggers.following(trainer.folder),
            plan.gang.membership() if plan.gang else contextlib.nullcontext(),
        ):
            trainer.run(deadline)


class _Trainer:
    def __init__(self, plan: Plan, folder: Path, seed: int, batch: Batch, control: Control) -> None:
        self.plan, self.folder, self.seed = plan, folder, seed
        self.batch, self.control, self.progress = batch, control, (progress := control.progress)
        agent = jax.tree.map(np.float32, plan.agent)
        saved = read_checkpoint(folder, progress.say)
        if saved:
            self.ledger = Ledger(**saved.ledger)
            state = self._restore(saved)
        else:
            self.ledger = Ledger.empty(agent.settings.num_envs)
            state = plan.program.init(agent, np.int32(seed), plan.demos)
            state = state._replace(agent=plan.start(state.agent, seed)) if plan.start else state
            self.ledger.pretraining = Ledger.empty(1) if plan.program.pretrain else None
        self.state, self.agent = jax.tree.map(self._place, (state, agent))
        self.fields = () if agent.settings.offline else agent.spec.logged
        self.columns = [field.column for field in self.fields]
        folder.mkdir(exist_ok=True)
        sizes = saved.log_sizes if saved else {}
        self.logs = Logs(folder, sizes, plan.config.source.env, self.columns)
        self.scoring = Scoring(plan, folder, self.ledger, self.logs)
        self.save_after, self.saved_ledger = plan.config.run.checkpoint_every, self.ledger.to_json()
        for path in self.logs.shortened:
            progress.say(
                f"{path} has lost rows since the checkpoint. New ones will follow the rest."
            )
        if not saved:
            self._save()

    def _place(self, leaf: Any) -> jax.Array:
        """Chunks overwrite the state in place, so every array needs memory of its own."""
        array, lanes = leaf.load() if isinstance(leaf, Blocks) else leaf, self.plan.lanes
        has_it = array.nbytes >= LARGE_BYTES and lanes.count * lanes.split == 1
        return jax.device_put(array, lanes.sharding, may_alias=has_it)

    def _restore(self, saved: Checkpoint) -> RunState:
        state = storage.from_arrays(self.plan.program.like, saved.state, self.folder)
        if self.ledger.step >= self.plan.config.run.steps:
            return state
        rows = jax.tree.map(lambda x: x.load() if isinstance(x, Blocks) else x, state.rows)
        lost = self.batch.restore(saved.envs, rows)
        if lost.any():
            self.ledger.forget(lost[: self.plan.agent.settings.num_envs])
            self.progress.say(
                f"Seed {self.seed}: {lost.sum()} of {len(lost)} open episodes could not be "
                "replayed from their seeds and actions, so new episodes start there. Learning "
                "continues, but not exactly as an unbroken run would."
            )
        return state._replace(rows=rows._replace(last=rows.last | lost))

    def run(self, deadline: float) -> None:
        stop, callback = self.control.stop, self.control.callback
        settings, ledger = self.plan.config.run, self.ledger
        assert settings.log_every
        self.progress.begin(self.seed, ledger.step)
        updates, halted, begun = 1, False, False
        note = "offline" if self.plan.agent.settings.offline else ""
        # Whether a chunk has to end at each row of metrics, because the state is wanted there.
        pauses = bool(callback or self._counters() or settings.checkpoint_every < CHUNK_SECONDS)
        # Ctrl-C also reaches a simulator's own processes, which fails the chunk under way.
        fragile = self.plan.environment.may_die and not note
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(self.state))
        if self.plan.program.pretrain and not ledger.step:
            halted = not self._pretrain(stop, deadline)
            self.progress.begin(self.seed, 0)
        if not halted:
            self._evaluate_if_due(stop, again=True)
        saved_at = clock = time.perf_counter()
        while ledger.step < settings.steps and not (
            halted or stop.is_set() or self.scoring.reached
        ):
            before = self._snapshot() if fragile and size <= COPIED_BYTES else None
            try:
                steps = min(self._next_row if pauses else settings.steps, self.scoring.next_step)
                steps -= ledger.step
                trace = self._chunk(self.plan.gang or self.plan.program.chunk, steps, updates)
            except (Exception, KeyboardInterrupt):
                if not (fragile and stop.is_set()):
                    raise
                if not before:
                    raise KeyboardInterrupt from None
                self.state, envs = before
                self._save(envs)
                return
            elapsed = time.perf_counter() - clock
            for part in ledger.split(trace, settings.log_every):
                episodes = ledger.add(part, self.fields)
                self.logs.add_episodes(episodes)
                self.progress.advance(self.seed, ledger.step, episodes.returns, note)
                ledger.seconds += elapsed * part.updates / trace.updates
                if ledger.step >= self._next_row:
                    row = self._log(ledger)
                    if callback:
                        policy = self._policies()[MAIN]
                        halted = callback(self.seed, ledger.step, row, policy) in (True,)
            clock += elapsed
            fitting = int(trace.updates * CHUNK_SECONDS / elapsed)
            if not begun and (begun := has_begun(self._counters())):
                fitting = 1
            updates = self._within_trace(fitting)
            self._evaluate_if_due(stop)
            if clock - saved_at >= self.save_after:
                self._save()
                saved_at = time.perf_counter()
            halted |= time.perf_counter() > deadline
        if ledger.to_json() != self.saved_ledger:
            self._save()
        else:  # A kill may have come between the checkpoint and its policy.
            self._save_policies(self._policies())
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
        resume = f"canter resume {self.folder.parent}"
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
            trace = self._chunk(self.plan.program.pretrain, next_row - ledger.step, updates)
            nothing = ledger.add(trace).returns
            self.progress.advance(self.seed, 0, nothing, f"pretraining, {ledger.step / total:.0%}")
            self.ledger.seconds += (elapsed := time.perf_counter() - started)
            updates = self._within_trace(int(trace.updates * CHUNK_SECONDS / elapsed))
            if ledger.step == next_row:
                row = ledger.close_interval()
                self.logs.add_row("pretraining", {k: row[k] for k in ("step", *trace.names)})
            if started + elapsed - saved_at >= self.save_after:
                self._save()
                saved_at = time.perf_counter()
            if time.perf_counter() > deadline:
                break
        if ledger.step == total:
            self.state = self.plan.program.conclude(self.state, self.agent, self.plan.demos)
        return bool(ledger.step == total)

    def _within_trace(self, updates: int) -> int:
        return min(max(updates, 1), trace_capacity(self.plan.agent))

    def _counters(self) -> dict[str, int]:
        counters = self.plan.agent.counters(self.state.agent)
        return {name: int(np.asarray(value)) for name, value in counters.items()}

    def _log(self, ledger: Ledger) -> dict[str, Any]:
        logged = dict(zip(self.columns, ledger.info_means(), strict=True))
        row = ledger.close_interval() | self._counters()
        if (score := human_normalized(self.plan.config.source.env, row["return"] or 0)) is not None:
            row["human_normalized"] = None if row["return"] is None else score
        self.logs.add_row("metrics", row := with_info(row, logged))
        self.logs.add_row("timing", {"step": row["step"], "seconds": f"{self.ledger.seconds:.4f}"})
        return row

    def _evaluate_if_due(self, stop: threading.Event, again: bool = False) -> None:
        """A stop drops the evaluation, which is then the first thing that resuming does."""
        if due := self.ledger.step >= self.scoring.next_step and not stop.is_set():
            try:
                self.scoring.evaluate(self._policies(), stop)
            except (Exception, KeyboardInterrupt):
                if not stop.is_set():
                    raise
        if (due or again) and self.ledger.step < self.plan.config.run.steps:
            self.control.evaluated(self.seed)

    def _chunk(self, compiled: Any, steps: float, updates: int) -> Trace:
        orders = Orders(
            seed=np.int32(self.seed),
            handle=np.int32(self.batch.handle),
            budget=np.float32(self.plan.config.run.steps),
            reward_limit=np.float32(self.plan.config.reward_limit),
            steps=np.int32(min(max(steps, 1), 2**30)),
            updates=np.int32(updates),
            pretrained=np.int32(self.ledger.pretraining.step if self.ledger.pretraining else 0),
            demos=self.plan.demos,
        )

        def program() -> Trace:
            self.state, trace = compiled(self.state, self.agent, orders)
            done = int(np.asarray(trace.updates))
            rewards, flags, metrics = (np.asarray(table)[:done] for table in trace[1:4])
            info = None if trace.info is None else np.asarray(trace.info)[:done]
            return Trace(done, rewards, flags, metrics, trace.names, info)

        trace, raised = self.batch.serve(program)
        faults.raise_first(trace, raised, self.seed, self.ledger.step)
        logged = np.s_[:, :, : self.plan.agent.settings.num_envs]
        info = None if trace.info is None else trace.info[logged]
        return trace._replace(rewards=trace.rewards[logged], flags=trace.flags[logged], info=info)

    def _policies(self) -> dict[str, Policy]:
        config, agent = self.plan.config, self.plan.agent
        actors = all_actors(agent, self.state.agent)
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(actors)):
            raise faults.diverged("the policy's weights", self.seed, self.ledger.step)
        kept = ("observation_keys", "env_workers", "log_info")
        origin = {name: getattr(config.run, name) for name in kept}
        origin = config.source.to_text() | origin | {"step": self.ledger.step}
        return {name: Policy(agent, actor, origin, name) for name, actor in actors.items()}

    def _save_policies(self, policies: dict[str, Policy]) -> None:
        for name, policy in policies.items():
            policy.save(self.folder / directory.policy_file(name))
        if simulator := self.plan.agent.simulator(self.state.agent):
            model = WorldModel(self.plan.agent, simulator, policies[MAIN].origin)
            model.save(self.folder / directory.WORLD_MODEL)

    def _snapshot(self) -> tuple[RunState, dict[str, np.ndarray]]:
        return jax.device_put(self.state, may_alias=False), self.batch.snapshot()

    def _save(self, envs: dict[str, np.ndarray] | None = None) -> None:
        policies = self._policies()
        checkpoint = Checkpoint(
            config=self.plan.facts,
            spec=self.plan.environment.spec.to_json(),
            ledger=self.ledger.to_json(),
            log_sizes=self.logs.sync(),
            state=storage.to_arrays(self.state),
            envs=envs or self.batch.snapshot(),
        )
        seconds = write_checkpoint(self.folder, checkpoint)
        self.save_after = max(self.plan.config.run.checkpoint_every, seconds / SAVING_SHARE)
        self.saved_ledger = checkpoint.ledger
        self._save_policies(policies)
