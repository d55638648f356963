"""One step's loss, from what the networks think before and after it."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from canter.agents.dqn.network import expectation
from canter.agents.dqn.settings import Values
from canter.agents.replay.experience import Batch
from canter.rl import values


class Opinion(NamedTuple):
    """Atoms [rows, batch, actions, atoms], at each step and at the row that it bootstraps from.

    The compiler drops those that an objective does not read.
    """

    now: jax.Array
    next: jax.Array
    target_now: jax.Array
    target_next: jax.Array
    support: jax.Array | None
    unit: jax.Array

    def mean(self, atoms: jax.Array) -> jax.Array:
        return expectation(atoms, self.support)


def pick(atoms: jax.Array, action: jax.Array) -> jax.Array:
    """[..., atoms]. A masked sum, whose gradient needs no scatter."""
    chosen = jax.nn.one_hot(action, atoms.shape[-2], dtype=bool)
    return jnp.where(chosen[..., None], atoms, 0.0).sum(-2)


class Objective(NamedTuple):
    """*Other* is the second learner of a tandem."""

    values: Values = "scalar"
    goal: Literal["bootstrap", "outcome", "other"] = "bootstrap"
    selector: Literal["target", "online", "other", "taken"] = "target"  # Of the next action.
    evaluator: Literal["target", "other"] = "target"  # Whose target network values it.
    munchausen: bool = False
    conservative: bool = False  # Adds CQL's term (Kumar et al., 2020).
    reward_limit: Any = None  # On the sum over the n steps.

    def counts(self, batch: Batch) -> jax.Array:
        """Which steps have anything to teach."""
        if self.goal != "outcome":
            return batch.real
        assert batch.outcome is not None
        return batch.real & ~jnp.isnan(batch.outcome)

    def weights(self, batch: Batch) -> jax.Array:
        if self.goal != "outcome":
            return batch.weight
        return batch.weight * batch.real.sum() / jnp.maximum(self.counts(batch).sum(), 1)

    def losses(
        self, settings: Any, batch: Batch, own: Opinion, other: Opinion
    ) -> tuple[jax.Array, jax.Array]:
        """Each step's loss, and the error that sets its priority. Only `own.now` may learn."""
        loss, error = self._errors(settings, batch, own, other)
        if self.conservative:
            q = own.mean(own.now)
            gap = jax.nn.logsumexp(q, -1) - pick(q[..., None], batch.action)[..., 0]
            loss += settings.conservative_weight * gap
        return loss, error

    def _errors(
        self, settings: Any, batch: Batch, own: Opinion, other: Opinion
    ) -> tuple[jax.Array, jax.Array]:
        taken = pick(own.now, batch.action)
        if self.goal == "other":
            gaps = own.mean(own.now) - other.mean(other.now) * (other.unit / own.unit)
            counted = jnp.ones_like(gaps, bool) if batch.mask is None else batch.mask
            loss = 0.5 * jnp.where(counted, gaps**2, 0.0).sum(-1) / jnp.maximum(counted.sum(-1), 1)
            return loss, jnp.sqrt(2 * loss)
        if self.goal == "outcome":
            assert batch.outcome is not None
            error = jnp.where(
                jnp.isnan(batch.outcome), 0.0, batch.outcome / own.unit - taken[..., 0]
            )
            return 0.5 * error**2, jnp.abs(error)

        reward, ahead = self._ahead(settings, batch, own, other)
        reward, discount = reward[..., None], batch.discount[..., None]
        if own.support is not None:
            atoms = reward + discount * jnp.broadcast_to(own.support, ahead.shape)
            goal = values.project(ahead, atoms, own.support)
            loss = -(goal * jax.nn.log_softmax(taken)).sum(-1)
            return loss, jnp.maximum(loss + jax.scipy.special.xlogy(goal, goal).sum(-1), 0)
        goal = reward + discount * ahead
        if self.values == "quantile":
            loss = values.quantile_loss(taken, goal, settings.huber_threshold)
            return loss, loss
        error = (goal - taken)[..., 0]
        if settings.td_loss == "huber":
            return values.huber(error, settings.huber_threshold), jnp.abs(error)
        return 0.5 * error**2, jnp.abs(error)

    def _ahead(
        self, settings: Any, batch: Batch, own: Opinion, other: Opinion
    ) -> tuple[jax.Array, jax.Array]:
        """The reward, and the next action's atoms [..., atoms]; of categories, probabilities."""
        reward, ahead = batch.reward / own.unit, own.target_next
        if self.reward_limit is not None:
            reward = jnp.clip(reward, -self.reward_limit, self.reward_limit)
        if self.evaluator == "other":
            ahead = other.mean(other.target_next)[..., None] * (other.unit / own.unit)
        elif own.support is not None:
            ahead = jax.nn.softmax(ahead)
        if self.selector == "taken":
            return reward, pick(ahead, batch.next_action)
        judge = other if self.selector == "other" else own
        q = judge.mean(judge.target_next if self.selector == "target" else judge.next)
        if not self.munchausen:
            return reward, pick(ahead, jnp.argmax(values.allowed(q, batch.next_mask), -1))

        temperature = settings.munchausen_temperature
        logs = values.soft_policy(own.mean(own.target_now), batch.mask, temperature)[1]
        penalty = jnp.maximum(
            pick(logs[..., None], batch.action)[..., 0], -settings.munchausen_clip
        )
        policy, logs = values.soft_policy(q, batch.next_mask, temperature)
        entropy = -(policy * logs).sum(-1)
        reward += settings.munchausen_scale * penalty + batch.discount * entropy
        return reward, (policy[..., None] * ahead).sum(-2)
