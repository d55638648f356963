"""One seed's state on its devices: begun or restored, advanced by chunks, and saved."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter import storage
from canter.envs.protocol import Batch
from canter.policy.policy import MAIN, Policy, all_actors
from canter.policy.world_model import WorldModel
from canter.training import directory, faults
from canter.training.blocks import LARGE_BYTES, Blocks
from canter.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from canter.training.ledger import Ledger
from canter.training.logs import Logs
from canter.training.loop import Orders, RunState, Trace
from canter.training.plan import Plan

SAVING_SHARE = 0.03  # Checkpoints are spaced out so that replay takes no more of the time.


class Live:
    def __init__(
        self, plan: Plan, folder: Path, seed: int, batch: Batch, say: Callable[[str], None]
    ) -> None:
        self.plan, self.folder, self.seed = plan, folder, seed
        self.batch, self._say = batch, say
        agent = jax.tree.map(np.float32, plan.agent)
        saved = read_checkpoint(folder, say)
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
        self.save_after, self.saved_ledger = plan.config.run.checkpoint_every, self.ledger.to_json()
        for path in self.logs.shortened:
            say(f"{path} has lost rows since the checkpoint. New ones will follow the rest.")
        if not saved:
            self.save()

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
            self._say(
                f"Seed {self.seed}: {lost.sum()} of {len(lost)} open episodes could not be "
                "replayed from their seeds and actions, so new episodes start there. Learning "
                "continues, but not exactly as an unbroken run would."
            )
        return state._replace(rows=rows._replace(last=rows.last | lost))

    def counters(self) -> dict[str, int]:
        counters = self.plan.agent.counters(self.state.agent)
        return {name: int(np.asarray(value)) for name, value in counters.items()}

    def chunk(self, compiled: Any, steps: float, updates: int) -> Trace:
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

    def policies(self) -> dict[str, Policy]:
        config, agent = self.plan.config, self.plan.agent
        actors = all_actors(agent, self.state.agent)
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(actors)):
            raise faults.diverged("the policy's weights", self.seed, self.ledger.step)
        kept = ("observation_keys", "env_workers", "log_info")
        origin = {name: getattr(config.run, name) for name in kept}
        origin = config.source.to_text() | origin | {"step": self.ledger.step}
        return {name: Policy(agent, actor, origin, name) for name, actor in actors.items()}

    def save_policies(self, policies: dict[str, Policy]) -> None:
        for name, policy in policies.items():
            policy.save(self.folder / directory.policy_file(name))
        if simulator := self.plan.agent.simulator(self.state.agent):
            model = WorldModel(self.plan.agent, simulator, policies[MAIN].origin)
            model.save(self.folder / directory.WORLD_MODEL)

    def snapshot(self) -> tuple[RunState, dict[str, np.ndarray]]:
        return jax.device_put(self.state, may_alias=False), self.batch.snapshot()

    def save(self, envs: dict[str, np.ndarray] | None = None) -> None:
        policies = self.policies()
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
        self.save_policies(policies)
