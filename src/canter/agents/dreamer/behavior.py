"""The actor and the critic, which learn from imagined steps. Time is the first axis."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from canter.agents.dreamer.model import Filter, Model, ScalarHead, state_sizes, style_of
from canter.agents.protocol import Actor
from canter.nets.preprocessing import Preprocessor
from canter.nets.stacks import Input, Stack
from canter.rl.distributions import Distribution, distribution, draw_noise, output_size
from canter.rl.gradients import in_pieces
from canter.rl.losses import policy_gradient
from canter.rl.moments import over
from canter.rl.returns import lambda_returns
from canter.rl.scalars import Scalar
from canter.rows import TimeStep
from canter.spaces import Box, EnvSpec

MIN_STD, MAX_STD = 0.1, 1.0
SPREAD_RATE, SPREAD_PERCENTILES = 0.01, (5.0, 95.0)


class PolicyHead(eqx.Module):
    stack: Stack
    spec: EnvSpec = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, settings: Any) -> None:
        size = output_size(spec) * (2 if isinstance(spec.action, Box) else 1)
        sizes, scale = state_sizes(settings), settings.actor_output_scale
        self.stack = Stack(sizes, settings.hidden_sizes, size, style_of(settings), scale)
        self.spec = spec

    def __call__(self, memory: jax.Array, latents: Input, mask: jax.Array | None) -> Distribution:
        outputs = self.stack(memory, latents)
        if not isinstance(self.spec.action, Box):
            return distribution(self.spec, outputs, None, mask)
        mean, spread = jnp.split(outputs, 2, -1)
        std = MIN_STD + (MAX_STD - MIN_STD) * jax.nn.sigmoid(spread + 2)
        return distribution(self.spec, jnp.tanh(mean), jnp.log(std), None)


class Noise(NamedTuple):
    latents: jax.Array
    action: jax.Array

    @classmethod
    def draw(cls, spec: EnvSpec, family: Any, key: jax.Array, shape: tuple[int, ...]) -> Noise:
        first, second = jax.random.split(key)
        return cls(family.noise(first, shape), draw_noise(spec, second, shape))


class DreamActor(Actor):
    """Without noise, it takes the likeliest latents and the likeliest action."""

    preprocessor: Preprocessor
    filter: Filter
    policy: PolicyHead
    start: jax.Array

    def begin(self, memory: jax.Array) -> jax.Array:
        return jnp.where((memory == 0).all(-1, keepdims=True), self.start, memory)

    def perceive(self, observation: Any, mask: Any, memory: jax.Array, noise: Any) -> Any:
        """The model's state at this observation: its memory and its latents."""
        memory, inputs = self.begin(memory), self.preprocessor(observation)
        return memory, self.filter.latents.expand(self.filter.infer(memory, inputs, mask, noise))

    def act(
        self,
        observation: tuple[jax.Array, ...],
        mask: jax.Array | None,
        memory: jax.Array,
        noise: Noise | None,
        at_random: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        memory, latents = self.perceive(observation, mask, memory, noise and noise.latents)
        choices = self.policy(memory, latents, mask)
        action = choices.sample(noise.action) if noise else choices.mode()
        if noise and at_random is not None:
            action = jnp.where(at_random, _uniform(self.policy.spec, noise.action, mask), action)
        return action, self.filter.advance(memory, latents, action)


def _uniform(spec: EnvSpec, noise: jax.Array, mask: jax.Array | None) -> jax.Array:
    if isinstance(spec.action, Box):
        return lax.erf(noise / 2**0.5)
    return distribution(spec, jnp.zeros_like(noise), None, mask).sample(noise)


class Dream(NamedTuple):
    """H steps between H + 1 states, for each start."""

    memory: jax.Array
    code: jax.Array
    mask: jax.Array | None
    action: jax.Array


def dream(
    model: Model, policy: PolicyHead, start: tuple[Any, Any], rows: TimeStep, noise: Noise
) -> Dream:
    """Imagines onward from the memory and code at which these real `rows` were seen."""
    expand, horizon = model.filter.latents.expand, len(noise.action)

    def step(states: Any, row: tuple[Noise, jax.Array]) -> Any:
        (noise, k), (memory, code) = row, (x[row[1]] for x in states)
        if (mask := model.allowed(memory, expand(code))) is not None and rows.mask is not None:
            mask = jnp.where((k == 0) & ~rows.last[:, None], rows.mask, mask)
        action = policy(memory, expand(code), mask).sample(noise.action)
        after = lax.optimization_barrier(model.imagine(memory, code, action, noise.latents))
        return jax.tree.map(lambda x, new: x.at[k + 1].set(new), states, after), (mask, action)

    states = jax.tree.map(lambda x: jnp.broadcast_to(x, (horizon + 1, *x.shape)), start)
    states, (mask, action) = lax.scan(step, states, (noise, jnp.arange(horizon)))
    return Dream(*states, mask, action)  # type: ignore[call-arg]


class Verdict(NamedTuple):
    """On each imagined step, and the state that it leaves."""

    returns: jax.Array
    value: jax.Array  # By the critic that completes the returns.
    slow: jax.Array  # By the target critic.
    weight: jax.Array  # The discounted chance of getting this far.


def judge(
    settings: Any, model: Model, critics: tuple[ScalarHead, ScalarHead], dream: Dream, last: Any
) -> Verdict:
    """`critics` are the online one and the target. `last` marks starts that ended an episode."""

    def look(row: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        state = row[0], model.filter.latents.expand(row[1])
        slow = critics[1].mean(*state)
        value = slow if settings.bootstrap_from == "target" else critics[0].mean(*state)
        return *model.outcome(*row), value, slow

    rows = (dream.memory, dream.code, jnp.roll(dream.code, 1, 0))
    reward, chance, value, slow = (
        x.reshape(-1, len(last)) for x in lax.map(look, in_pieces(rows, 2))
    )
    return verdict_on(settings, reward, chance, value, slow, last)


def verdict_on(
    settings: Any,
    reward: jax.Array,
    chance: jax.Array,
    value: jax.Array,
    slow: jax.Array,
    last: Any,
) -> Verdict:
    """Each array has an entry per state. Rewards and chances are those of the step to it."""
    discount = chance
    if settings.heads_read == "departure":
        discount = (settings.discount * chance).at[0].set(1.0 - last)
    returns = lambda_returns(value, reward[1:], discount[1:], settings.return_lambda)
    return Verdict(returns, value[:-1], slow[:-1], jnp.cumprod(discount[:-1], 0))


def follow_spread(spread: jax.Array, returns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Moves the running percentiles of the returns, and gives the advantages' divisor."""
    spread += SPREAD_RATE * (jnp.percentile(returns, jnp.array(SPREAD_PERCENTILES)) - spread)
    return spread, jnp.maximum(spread[1] - spread[0], 1)


def actor_losses(
    settings: Any, choices: Distribution, action: jax.Array, verdict: Verdict, divisor: jax.Array
) -> jax.Array:
    advantage = over(verdict.returns - verdict.value, divisor)
    gradient = policy_gradient(choices.log_probability(action), advantage)
    return settings.policy_weight * gradient - settings.entropy_coef * choices.entropy()


def critic_losses(settings: Any, form: Scalar, outputs: jax.Array, verdict: Verdict) -> jax.Array:
    held = form.loss(outputs, verdict.slow)
    return form.loss(outputs, verdict.returns) + settings.target_weight * held
