"""One update of the model, the actor and the critic, all from the weights as they were before."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from canter.agents.bursts import tally, target_period
from canter.agents.dreamer import behavior
from canter.agents.dreamer.behavior import (
    Dream,
    Noise,
    PolicyHead,
    Verdict,
    actor_losses,
    critic_losses,
)
from canter.agents.dreamer.fitting import fit_model
from canter.agents.dreamer.model import Model, ScalarHead, latents_of
from canter.agents.dreamer.optimizer import Optimizer
from canter.agents.dreamer.windows import Windows
from canter.agents.protocol import Tally
from canter.nets.preprocessing import Preprocessor
from canter.nets.stacks import randomize
from canter.rl import schedules
from canter.rl.gradients import in_pieces, sum_of_pieces
from canter.rl.returns import generalized_advantages
from canter.rl.scalars import Point
from canter.rows import TimeStep
from canter.spaces import EnvSpec


class Weights(NamedTuple):
    model: Model
    policy: PolicyHead
    critic: ScalarHead


class LearnerState(NamedTuple):
    weights: Weights
    target: ScalarHead
    optimizer: Any
    spread: jax.Array  # Running percentiles of the returns.


class Report(NamedTuple):
    metrics: dict[str, Tally]
    memory: jax.Array | None  # [T - 1, N, size], as the model now has it before the later rows.


class Lesson(NamedTuple):
    """What the actor learns from. The axes are pieces of the starts, steps, and starts."""

    dream: Dream
    verdict: Verdict


@dataclass(frozen=True)
class Learner:
    """Each of `shares` takes some of the batch's windows, and its gradients are their part."""

    spec: EnvSpec
    settings: Any
    preprocessor: Preprocessor
    unit: jax.Array  # Of rewards and values.
    shares: int = 1

    def init(self, key: jax.Array) -> LearnerState:
        spec, settings = self.spec, self.settings
        critic = ScalarHead(settings, settings.hidden_sizes, Point())
        model = Model(spec, settings, jax.random.fold_in(key, 1))
        weights = randomize(Weights(model, PolicyHead(spec, settings), critic), key)
        optimizer = Optimizer(settings).init(weights)
        return LearnerState(weights, weights.critic, optimizer, jnp.zeros(2, jnp.float32))

    def imagine(self, state: LearnerState, starts: Any, rows: TimeStep, key: jax.Array) -> Lesson:
        """From the memories and codes [T, N, ...] of these `rows`."""
        settings, (model, policy, critic) = self.settings, state.weights

        def piece(inputs: Any) -> Lesson:
            start, rows, key = inputs
            shape = (settings.horizon, len(rows.last))
            noise = Noise.draw(self.spec, model.filter.latents, key, shape)
            dream = behavior.dream(model, policy, start, rows, noise)
            verdict = behavior.judge(settings, model, (critic, state.target), dream, rows.last)
            return Lesson(dream._replace(memory=dream.memory[:-1], code=dream.code[:-1]), verdict)

        starts, rows = in_pieces((starts, rows), 2)
        return lax.map(piece, (starts, rows, jax.random.split(key, len(rows.last))))

    def model_and_critic_loss(
        self, free: tuple[Model, ScalarHead], state: LearnerState, windows: Windows, key: jax.Array
    ) -> tuple[jax.Array, tuple[Report, Lesson]]:
        settings, (model, critic), length = self.settings, free, len(windows.action)
        family, (real_key, dream_key) = model.filter.latents, jax.random.split(key)
        noise = family.noise(real_key, windows.action.shape[:2])
        fit = fit_model(model, settings, self.preprocessor, self.unit, windows, noise)
        chosen = (windows.rows._replace(observation=()), fit.filtered, fit.latents, fit.counted)
        rows, filtered, latents, counted = jax.tree.map(
            lambda x: x[length - settings.imagined_rows : length], chosen
        )
        starts = lax.stop_gradient((filtered.memory, filtered.code))
        lesson = self.imagine(state, starts, rows, dream_key)

        def imagined_loss(critic: ScalarHead, _: None, piece: Lesson) -> tuple[jax.Array, None]:
            dream, verdict = piece
            outputs = critic.stack(dream.memory, family.expand(dream.code))
            losses = critic_losses(settings, critic.form, outputs, verdict)
            return jnp.sum(verdict.weight * losses), None

        total = sum_of_pieces(imagined_loss, critic, None, in_pieces(lesson, 3))[0]
        means = {"model_loss": fit.loss, "critic_loss": total / lesson.verdict.weight.size}
        loss, real = fit.loss + means["critic_loss"], counted & ~rows.last
        first = jax.tree.map(lambda x: x[:, 0].reshape(real.shape), lesson.verdict)
        if settings.replay_value_weight:
            seen = (rows.reward / self.unit, rows.last, rows.terminal, settings.discount)
            gains = generalized_advantages(first.returns, *seen, settings.return_lambda)
            outputs = critic.stack(filtered.memory, latents)[:-1]
            targets = first._replace(returns=first.returns[:-1] + gains, slow=first.slow[:-1])
            replayed = jnp.mean(real[:-1] * critic_losses(settings, critic.form, outputs, targets))
            means["replay_value_loss"] = replayed
            loss += settings.replay_value_weight * replayed

        metrics = {name: Tally(mean, jnp.float32(1)) for name, mean in means.items()} | {
            "value": tally(self.unit * first.value, real),
            "imagined_return": tally(self.unit * first.returns, real),
        }
        memory = fit.filtered.memory[1:] if settings.carry_memory else None
        return loss / self.shares, (Report(fit.metrics | metrics, memory), lesson)

    def actor_loss(
        self, policy: PolicyHead, lesson: Lesson, divisor: jax.Array
    ) -> tuple[jax.Array, dict[str, Tally]]:
        def piece_loss(policy: PolicyHead, _: None, piece: Lesson) -> tuple[jax.Array, jax.Array]:
            (memory, code, mask, action), verdict = piece
            choices = policy(memory, latents_of(self.settings).expand(code), mask)
            losses = actor_losses(self.settings, choices, action, verdict, divisor)
            return jnp.sum(verdict.weight * losses), jnp.sum(verdict.weight * choices.entropy())

        total, entropies = sum_of_pieces(piece_loss, policy, None, in_pieces(lesson, 3))
        weight = lesson.verdict.weight
        mean = total / weight.size
        metrics = {"entropy": Tally(entropies.sum(), weight.sum())}
        return mean / self.shares, metrics | {"actor_loss": Tally(mean, jnp.float32(1))}

    def gradients(
        self, state: LearnerState, read: Callable[..., Windows], key: jax.Array, add_up: Any
    ) -> tuple[Weights, Report, jax.Array]:
        """Also gives the new spread. `read(share)` gives that share's windows."""
        model, policy, critic = state.weights

        def first(share: jax.Array) -> tuple[Any, Lesson]:
            slopes, (report, lesson) = jax.grad(self.model_and_critic_loss, has_aux=True)(
                (model, critic), state, read(share), jax.random.fold_in(key, share)
            )
            # What every lane needs of each share is summed too, from a place of its own.
            mine = jnp.arange(self.shares) == share
            placed = jax.tree.map(
                lambda x: jnp.where(mine.reshape(-1, *(1,) * x.ndim), x[None], 0),
                (report.memory, lesson.verdict.returns),
            )
            return (slopes, report.metrics, placed), lesson

        ((by_model, by_critic), metrics, (memory, returns)), lessons = add_up(first)
        spread, divisor = state.spread, jnp.float32(1)
        if self.settings.normalize_returns:
            spread, divisor = behavior.follow_spread(spread, returns)

        def second(share: jax.Array) -> tuple[Any, None]:
            lesson = jax.tree.map(lambda x: x[share], lessons)
            return jax.grad(self.actor_loss, has_aux=True)(policy, lesson, divisor), None

        by_policy, more = add_up(second)[0]
        memory = None if memory is None else jnp.concatenate(memory, 1)
        return Weights(by_model, by_policy, by_critic), Report(metrics | more, memory), spread

    def improve(
        self, state: LearnerState, gradients: Weights, number: jax.Array, progress: jax.Array
    ) -> LearnerState:
        """`number` counts the updates before this one."""
        settings = self.settings
        own = (None, settings.actor_learning_rate, settings.critic_learning_rate)
        rates = jnp.array([settings.learning_rate if x is None else x for x in own])
        rates *= jnp.minimum((number + 1) / jnp.maximum(settings.learning_rate_warmup, 1), 1)
        rates *= schedules.factor(settings.learning_rate_schedule, progress)
        weights, kept = Optimizer(settings).step(state.weights, gradients, state.optimizer, rates)
        rate = settings.target_rate * (number % target_period(settings) == 0)
        target = jax.tree.map(lambda a, b: (1 - rate) * a + rate * b, state.target, weights.critic)
        return LearnerState(weights, target, kept, state.spread)
