"""One update of the model, the actor and the critic, all from the weights as they were before."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from canter.agents.bursts import tally, target_period
from canter.agents.dreamer import behavior
from canter.agents.dreamer.behavior import Noise, PolicyHead
from canter.agents.dreamer.fitting import Fit, fit_model
from canter.agents.dreamer.model import Model, ScalarHead
from canter.agents.dreamer.optimizer import Optimizer
from canter.agents.dreamer.windows import Windows
from canter.agents.protocol import Tally
from canter.nets.encoders import Preprocessor
from canter.nets.stacks import randomize
from canter.rl.returns import generalized_advantages, lambda_returns
from canter.rl.scalars import Point
from canter.spaces import EnvSpec


class Weights(NamedTuple):
    model: Model
    policy: PolicyHead
    critic: ScalarHead


class LearnerState(NamedTuple):
    weights: Weights
    target: ScalarHead
    optimizers: tuple[Any, ...]
    spread: jax.Array  # Running percentiles of the returns.


class Report(NamedTuple):
    metrics: dict[str, Tally]
    memory: jax.Array  # [T, N, size], as the model now has it before each row.
    spread: jax.Array


@dataclass(frozen=True)
class Learner:
    spec: EnvSpec
    settings: Any
    preprocessor: Preprocessor
    unit: jax.Array  # Of rewards and values.

    def init(self, key: jax.Array) -> LearnerState:
        spec, settings = self.spec, self.settings
        critic = ScalarHead(settings, settings.hidden_sizes, Point())
        weights = randomize(Weights(Model(spec, settings), PolicyHead(spec, settings), critic), key)
        optimizers = tuple(map(Optimizer(settings).scaling.init, weights))
        return LearnerState(weights, weights.critic, optimizers, jnp.zeros(2, jnp.float32))

    def losses(
        self, weights: Weights, state: LearnerState, windows: Windows, key: jax.Array
    ) -> tuple[tuple[jax.Array, jax.Array], Report]:
        """The model's loss and the actor-critic's, as functions of `weights` alone."""
        settings, family = self.settings, weights.model.filter.latents
        real_key, dream_key = jax.random.split(key)
        noise = family.noise(real_key, windows.action.shape[:2])
        fit = fit_model(weights.model, settings, self.preprocessor, self.unit, windows, noise)
        loss, metrics, spread = self._practice(weights, state, windows, fit, dream_key)
        return (fit.loss, loss), Report(fit.metrics | metrics, fit.filtered.memory, spread)

    def _practice(
        self, weights: Weights, state: LearnerState, windows: Windows, fit: Fit, key: jax.Array
    ) -> tuple[jax.Array, dict[str, Tally], jax.Array]:
        settings, (model, policy, _), form = self.settings, state.weights, weights.critic.form
        length, family = len(windows.action), model.filter.latents
        chosen = (windows.rows._replace(observation=()), fit.filtered, fit.latents, fit.counted)
        rows, filtered, latents, counted = jax.tree.map(
            lambda x: x[length - settings.imagined_rows : length], chosen
        )
        start = (lax.stop_gradient(filtered.memory), filtered.code), rows
        start = jax.tree.map(lambda x: x.reshape(counted.size, *x.shape[2:]), start)
        noise = Noise.draw(self.spec, family, key, (settings.horizon, counted.size))
        dream = behavior.dream(model, policy, settings.discount, *start, noise)

        every = dream.memory, family.expand(dream.code)
        outputs, slow = weights.critic.stack(*every), state.target.mean(*every)
        online = form.mean(lax.stop_gradient(outputs))
        values = slow if settings.bootstrap_from == "target" else online
        returns = lambda_returns(values, dream.reward, dream.discount, settings.return_lambda)
        spread, advantage = state.spread, returns - values[:-1]
        if settings.normalize_returns:
            spread, divisor = behavior.follow_spread(spread, returns)
            advantage /= divisor
        choices = weights.policy(dream.memory[:-1], family.expand(dream.code[:-1]), dream.mask)
        losses = {
            "actor_loss": behavior.actor_losses(settings, choices, dream.action, advantage),
            "critic_loss": behavior.critic_losses(settings, form, outputs[:-1], returns, slow[:-1]),
        }
        means = {name: jnp.mean(dream.weight * loss) for name, loss in losses.items()}
        total = means["actor_loss"] + means["critic_loss"]

        real = counted & ~rows.last
        if settings.replay_value_weight:
            imagined, slow = (x[0].reshape(real.shape) for x in (returns, slow))
            targets = imagined[:-1] + generalized_advantages(
                imagined,
                rows.reward / self.unit,
                rows.last,
                rows.terminal,
                settings.discount,
                settings.return_lambda,
            )
            outputs = weights.critic.stack(filtered.memory, latents)[:-1]
            replayed = behavior.critic_losses(settings, form, outputs, targets, slow[:-1])
            means["replay_value_loss"] = jnp.mean(real[:-1] * replayed)
            total += settings.replay_value_weight * means["replay_value_loss"]

        metrics = {name: Tally(mean, jnp.float32(1)) for name, mean in means.items()} | {
            "value": tally(self.unit * online[0], real.ravel()),
            "imagined_return": tally(self.unit * returns[0], real.ravel()),
            "entropy": tally(choices.entropy()[0], real.ravel()),
        }
        return total, metrics, spread

    def update(
        self, state: LearnerState, windows: Windows, key: jax.Array, number: jax.Array
    ) -> tuple[LearnerState, Report]:
        """`number` counts the updates before this one."""

        def total(weights: Weights) -> tuple[jax.Array, Report]:
            (first, second), report = self.losses(weights, state, windows, key)
            return first + second, report

        settings = self.settings
        gradients, report = jax.grad(total, has_aux=True)(state.weights)
        rates = (None, settings.actor_learning_rate, settings.critic_learning_rate)
        groups = zip(state.weights, gradients, state.optimizers, rates, strict=True)
        parts, optimizers = zip(
            *(Optimizer(settings).step(*group, number) for group in groups), strict=True
        )
        weights = Weights(*parts)
        rate = settings.target_rate * (number % target_period(settings) == 0)
        target = jax.tree.map(
            lambda old, new: (1 - rate) * old + rate * new, state.target, weights.critic
        )
        return LearnerState(weights, target, optimizers, report.spread), report
