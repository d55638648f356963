"""The two learners of a tandem (Ostrovski, Castro and Dabney, 2021), and one step of both."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from canter.agents.dqn.learner import Judged, Learner, LearnerState, Report, refresh_target
from canter.agents.dqn.objective import Objective, Opinion
from canter.agents.replay.experience import Batch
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
        active = Learner(
            spec,
            settings,
            LOSSES[settings.loss_of("active")],
            settings.hidden_sizes,
            settings.optimizer_of("active"),
            settings.learning_rate,
            settings.optimizer_epsilon,
        )
        passive = dataclasses.replace(
            active,
            objective=LOSSES[settings.loss_of("passive")],
            hidden_sizes=settings.passive("hidden_sizes"),
            optimizer=settings.optimizer_of("passive"),
            learning_rate=settings.passive("learning_rate"),
            optimizer_epsilon=settings.passive("optimizer_epsilon"),
            fixed_layers=settings.tied_layers,
            memory_slot=1,
        )
        return cls(active, passive)

    @property
    def shares_batches(self) -> bool:
        settings = self.active.settings
        same_span = settings.passive("replay_capacity") == settings.replay_capacity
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

        def judge(passive: LearnerState, batch: Batch, noise: Any) -> tuple[Judged, Judged]:
            first = self.active.judge(active, batch, inputs.noise)
            return first, self.passive.judge(passive, batch, noise)

        def teach(passive: LearnerState, batch: Batch, judged: tuple[Judged, Judged]) -> Any:
            (other, _), (own, back) = judged
            slope, report = self.passive.assess(batch, own, other)
            if mode != "active":
                passive = self.passive.improve(passive, back(slope), progress)
            return passive, report, _disagree(own, other, batch.mask)

        def teach_more(passive: LearnerState, drawn: Any) -> tuple[LearnerState, None]:
            return teach(passive, drawn[0], judge(passive, *drawn))[0], None

        batch, fresh, noise = inputs.batch, inputs.passive_batches, inputs.passive_noise
        judged = (own, back), (other, _) = judge(passive, batch, _index(noise, 0))
        slope, report = self.active.assess(batch, own, other)
        learned = (
            active if mode == "passive" else self.active.improve(active, back(slope), progress)
        )

        if not self.shares_batches:
            batch, fresh = _index(fresh, 0), _index(fresh, slice(1, None))
            judged = judge(passive, batch, _index(noise, 0))
        passive, passive_report, disagrees = teach(passive, batch, judged)
        if self.passive.settings.passive_updates > 1 and mode != "active":
            passive = jax.lax.scan(teach_more, passive, (fresh, _index(noise, slice(1, None))))[0]

        passive = refresh_target(self.tie(learned, passive), inputs.copy_due)
        learned = refresh_target(learned, inputs.copy_due)
        return (learned, passive), Reports(report, passive_report, disagrees)


def _index(tree: Any, index: int | slice) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


def _disagree(first: Opinion, second: Opinion, mask: jax.Array | None) -> jax.Array:
    one, two = (jnp.argmax(values.allowed(o.mean(o.now), mask), -1) for o in (first, second))
    return (one != two).astype(jnp.float32)
