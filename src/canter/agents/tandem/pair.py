"""The two learners of a tandem (Ostrovski, Castro and Dabney, 2021), and one step of both."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from canter.agents.dqn.agent import refresh_target
from canter.agents.dqn.experience import Batch
from canter.agents.dqn.learner import Learner, LearnerState, Report
from canter.agents.dqn.objective import Objective
from canter.rl import values
from canter.spaces import EnvSpec

LOSSES = {
    "double_q": Objective(selector="online"),
    "double_q_v": Objective(selector="online", evaluator="other"),
    "double_q_p": Objective(selector="other"),
    "double_q_pv": Objective(selector="other", evaluator="other"),
    "sarsa": Objective(selector="taken"),
    "mc_return": Objective(goal="outcome"),
    "q_regression": Objective(goal="other"),
    "qr": Objective(values="quantile"),
}

States = tuple[LearnerState, LearnerState]


class Inputs(NamedTuple):
    """Those of one step. The passive agent's have a first axis, for its `passive_updates`."""

    batch: Batch
    passive_batches: Batch | None  # Without the first, where that is `batch`.
    noise: jax.Array | None
    passive_noise: jax.Array | None
    copy_due: jax.Array


class Reports(NamedTuple):
    active: Report
    passive: Report
    disagrees: jax.Array  # 1 where the greedy actions differ, on the passive agent's batch.


class Pair(NamedTuple):
    active: Learner
    passive: Learner

    @classmethod
    def of(cls, spec: EnvSpec, settings: Any) -> Self:
        active = (
            LOSSES[settings.loss_active],
            settings.hidden_sizes,
            settings.optimizer_active,
            settings.learning_rate,
            settings.optimizer_epsilon,
        )
        passive = (
            LOSSES[settings.loss_passive],
            settings.hidden_sizes_passive,
            settings.optimizer_passive,
            settings.learning_rate_passive,
            settings.optimizer_epsilon_passive,
            settings.tied_layers,
        )
        return cls(Learner(spec, settings, *active), Learner(spec, settings, *passive))

    @property
    def shares_batches(self) -> bool:
        settings = self.active.settings
        same_span = settings.passive_replay_capacity == settings.replay_capacity
        return same_span and not settings.self_data

    def tie(self, active: LearnerState, passive: LearnerState) -> LearnerState:
        """The passive learner, with the active one's first layers and the inputs they expect."""
        if not (count := self.passive.fixed_layers):
            return passive
        layers = active.network.layers[:count] + passive.network.layers[count:]
        network = passive.network.with_layers(layers)
        return passive._replace(network=network, preprocessor=active.preprocessor)

    def fork(self, active: LearnerState, passive: LearnerState) -> LearnerState:
        """A copy of the active learner. Another kind of optimiser keeps its own state."""
        if self.active.optimizer != self.passive.optimizer:
            return active._replace(optimizer=passive.optimizer)
        return active._replace(optimizer=self.passive.adopt_optimizer(active))

    def step(
        self, mode: str, progress: jax.Array, states: States, inputs: Inputs
    ) -> tuple[States, Reports]:
        """Both losses see the weights from before the step."""
        active, passive = states

        def nth(tree: Any, index: int) -> Any:
            return jax.tree.map(lambda x: x[index], tree)

        def passive_view(batch: Batch) -> Batch:
            """Stored memory holds the active agent's half, and then the passive one's."""
            return batch._replace(memory=jax.tree.map(lambda x: _half(x, 1), batch.memory))

        def active_view(batch: Batch) -> Batch:
            return batch._replace(memory=jax.tree.map(lambda x: _half(x, 0), batch.memory))

        def passive_step(passive: LearnerState, batch: Batch, noise: Any, known: Any = None) -> Any:
            own, back = (
                known[1] if known else self.passive.judge(passive, passive_view(batch), noise)
            )
            other = (
                known[0]
                if known
                else self.active.judge(active, active_view(batch), inputs.noise)[0]
            )
            slope, report = self.passive.assess(batch, own, other)
            if mode != "active":
                passive = self.passive.improve(passive, back(slope), progress)
            greedy = [
                jnp.argmax(values.allowed(o.mean(o.now), batch.mask), -1) for o in (own, other)
            ]
            return passive, report, (greedy[0] != greedy[1]).astype(jnp.float32)

        batch, noise = inputs.batch, nth(inputs.passive_noise, 0)
        opinion, back = self.active.judge(active, active_view(batch), inputs.noise)
        passive_judged = self.passive.judge(passive, passive_view(batch), noise)
        slope, report = self.active.assess(batch, opinion, passive_judged[0])
        learned = (
            self.active.improve(active, back(slope), progress) if mode != "passive" else active
        )

        fresh = inputs.passive_batches
        if self.shares_batches:
            passive, *reports = passive_step(passive, batch, noise, (opinion, passive_judged))
        else:
            passive, *reports = passive_step(passive, nth(fresh, 0), noise)
            fresh = jax.tree.map(lambda x: x[1:], fresh)
        if self.passive.settings.passive_updates > 1 and mode != "active":
            more = (fresh, jax.tree.map(lambda x: x[1:], inputs.passive_noise))
            passive = jax.lax.scan(lambda s, x: (passive_step(s, *x)[0], None), passive, more)[0]

        passive = self.tie(learned, passive)
        due = inputs.copy_due
        return (refresh_target(learned, due), refresh_target(passive, due)), Reports(
            report, *reports
        )


def _half(memory: jax.Array, which: int) -> jax.Array:
    return jnp.split(memory, 2, -1)[which]
