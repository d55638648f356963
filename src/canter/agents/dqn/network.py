"""The Q-network, and the policy that acts on it."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.agents.dqn.settings import QLearning
from canter.agents.protocol import Actor
from canter.nets.encoders import Encoder
from canter.nets.gru import GRU
from canter.nets.layers import Dense, Tower, redraw
from canter.nets.noisy import Noisy
from canter.nets.own import OwnEncoder
from canter.nets.preprocessing import Preprocessor
from canter.rl import actions, values
from canter.spaces import EnvSpec


def _is_layer(node: Any) -> bool:
    return isinstance(node, Dense | Noisy | GRU | OwnEncoder)


class QNetwork(eqx.Module):
    """Gives atoms [..., actions, atoms]: one value, quantiles, or the logits of categories."""

    encoder: Encoder
    gru: GRU | None
    tower: Tower
    dueling: bool = eqx.field(static=True)
    atoms: int = eqx.field(static=True)

    @property
    def layers(self) -> list[Any]:
        """In order from the input."""
        return jax.tree.leaves(self, _is_layer)

    def with_layers(self, layers: list[Any]) -> Self:
        return jax.tree.unflatten(jax.tree.structure(self, _is_layer), layers)

    def head(self, features: jax.Array) -> jax.Array:
        outputs = self.tower(features).reshape(*features.shape[:-1], -1, self.atoms)
        return values.duel(outputs[..., :1, :], outputs[..., 1:, :]) if self.dueling else outputs

    def step(self, inputs: tuple[jax.Array, ...], memory: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = self.encoder(inputs)
        if self.gru:
            features = memory = self.gru.step(features, memory)
        return self.head(features), memory


def make_network(
    spec: EnvSpec, settings: QLearning, hidden_sizes: tuple[int, ...], atoms: int, key: jax.Array
) -> QNetwork:
    keys = [jax.random.fold_in(key, index) for index in range(4)]
    encoder = Encoder(spec, settings, keys[0])
    gru = GRU(encoder.size, settings.memory_size, keys[1]) if settings.recurrent else None
    outputs = (actions.count(spec) + settings.dueling) * atoms
    sizes = [settings.memory_size if gru else encoder.size, *hidden_sizes, outputs]
    tower = Tower(sizes, settings.activation, 0.1, keys[2])
    if settings.weight_init != "orthogonal":
        encoder, tower = redraw((encoder, tower), settings.weight_init, keys[3])
    if settings.shared_bias and atoms == 1:
        tower = eqx.tree_at(lambda tower: tower.layers[-1].bias, tower, replace_fn=lambda x: x[:1])
    if hidden_sizes and getattr(settings, "layer_norm", False):
        tower = tower.with_layer_norm()
    network = QNetwork(encoder, gru, tower, settings.dueling, atoms)
    if not settings.noisy:
        return network
    pictures = [index for index, part in enumerate(encoder.parts) if part]
    return eqx.tree_at(
        lambda net: [*(net.encoder.parts[k].dense for k in pictures), *net.tower.layers],
        network,
        replace_fn=lambda layer: Noisy(layer, settings.noise_scale),
    )


def expectation(atoms: jax.Array, support: jax.Array | None) -> jax.Array:
    """Each action's value. Only categories have a `support`."""
    return atoms.mean(-1) if support is None else jax.nn.softmax(atoms) @ support


class QActor(Actor):
    preprocessor: Preprocessor
    network: QNetwork
    support: jax.Array | None
    unit: jax.Array  # The reward that the network counts as 1.
    epsilon: jax.Array  # Only when it samples.
    spec: EnvSpec = eqx.field(static=True)

    def q_values(
        self, observation: tuple[jax.Array, ...], memory: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """In units of `unit`, with the next memory."""
        atoms, memory = self.network.step(self.preprocessor(observation), memory)
        return expectation(atoms, self.support), memory

    def opinion(self, observation: Any, mask: Any, memory: Any) -> dict[str, jax.Array]:
        """In the rewards' own units. A forbidden action has no value."""
        q = self.q_values(observation, memory)[0] * self.unit
        if (allowed := actions.joint_mask(self.spec, mask)) is not None:
            q = jnp.where(allowed, q, jnp.nan)
        return {"value": jnp.nanmax(q, -1), "q_values": q}

    def act(
        self,
        observation: tuple[jax.Array, ...],
        mask: jax.Array | None,
        memory: jax.Array,
        noise: Any,
    ) -> tuple[jax.Array, jax.Array]:
        action, _, memory = self.choose(observation, mask, memory, noise)
        return action, memory

    def choose(
        self,
        observation: tuple[jax.Array, ...],
        mask: jax.Array | None,
        memory: jax.Array,
        noise: Any,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The action, its value in the rewards' own units, and the next memory."""
        q, memory = self.q_values(observation, memory)
        mask = actions.joint_mask(self.spec, mask)
        if noise is None:
            chosen = jnp.argmax(values.allowed(q, mask), -1).astype(jnp.int32)
        else:
            chosen = values.epsilon_greedy(q, mask, noise, self.epsilon)
        value = jnp.take_along_axis(q, chosen[..., None], -1, mode="clip")[..., 0] * self.unit
        return actions.to_parts(self.spec, chosen), value, memory
