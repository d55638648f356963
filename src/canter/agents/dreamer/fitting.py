"""The world model's loss on replayed windows, and what shows how well it fits them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from canter.agents.bursts import tally
from canter.agents.dreamer.model import Filtered, Model
from canter.agents.dreamer.senses import Decoder
from canter.agents.dreamer.windows import Windows
from canter.agents.protocol import Tally
from canter.nets.preprocessing import Preprocessor
from canter.nets.stacks import Input
from canter.rl.gradients import PIECE_ROWS, in_pieces, sum_of_pieces
from canter.rl.latents import OneHot, balanced_divergence
from canter.rl.losses import bernoulli_loss

PICTURE_ROWS = 64  # In a piece. Their convolutions then stay in the cache.


class Fit(NamedTuple):
    loss: jax.Array
    filtered: Filtered
    latents: Input  # With their gradient.
    counted: jax.Array  # [T, N]: the rows that the model learns from.
    metrics: dict[str, Tally]


def _counted(settings: Any, last: jax.Array) -> jax.Array:
    counted = jnp.ones_like(last) if settings.heads_read == "arrival" else ~last
    if settings.carry_memory:
        return counted
    return counted & (jnp.cumsum(last, 0, jnp.int32) == last)


def _decode(
    model: Model, memory: jax.Array, latents: Input, inputs: Any, weight: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The weighted sum of the observations' losses, and each row's."""
    one_hot = isinstance(latents, OneHot)
    value, code = latents if one_hot else (latents, None)

    def loss(decoder: Decoder, state: Any, fixed: Any) -> tuple[jax.Array, jax.Array]:
        (memory, value), (code, inputs, weight) = state, fixed
        outputs = decoder(memory, OneHot(value, code) if one_hot else value)
        parts = zip(model.filter.encoder.readings, outputs, inputs, strict=True)
        losses: Any = sum(reading.loss(*pair) for reading, *pair in parts)
        return jnp.sum(weight * losses), losses

    rows = PICTURE_ROWS if any(model.decoder.pictures) else PIECE_ROWS
    pieces = in_pieces(((memory, value), (code, inputs, weight)), 2, rows)
    total, losses = sum_of_pieces(loss, model.decoder, *pieces)
    return total, losses.reshape(weight.shape)


def _recall_losses(
    model: Any, settings: Any, filtered: Filtered, prior: jax.Array, first: jax.Array
) -> jax.Array:
    """Asks the memory for the fading sum of the episode's surprises, posterior less prior.

    Otherwise it learns to drop whatever does not predict the next observations, before a late
    reward can show that it mattered.
    """
    surprise = model.filter.latents.mean(filtered.posterior) - model.filter.latents.mean(prior)
    earlier = jnp.where(first[..., None], 0, model.recall(filtered.memory))
    target = jax.lax.stop_gradient(settings.recall_decay * earlier + surprise)
    return jnp.sum((model.recall(filtered.after) - target) ** 2, -1)


def fit_model(
    model: Model,
    settings: Any,
    preprocessor: Preprocessor,
    unit: jax.Array,
    windows: Windows,
    noise: jax.Array,
) -> Fit:
    length, family = len(windows.action), model.filter.latents
    rows = jax.tree.map(lambda x: x[:length], windows.rows)
    inputs = preprocessor(rows.observation)
    filtered = model.filter.unroll(
        windows.memory, inputs, rows.mask, windows.action, rows.first, noise
    )
    memory, posterior, code, after = filtered
    latents, prior = family.attach(posterior, code), model.prior(memory)

    # With the row that a window of departures reads beyond its length, these are a step later.
    reward, terminal = windows.rows.reward[-length:], windows.rows.terminal[-length:]
    read, folded = (memory, settings.discount) if model.reads_arrival else (after, 1.0)
    rewards, goes_on = model.reward.stack(read, latents), model.goes_on(read, latents)[..., 0]
    counted = _counted(settings, rows.last)
    weight = counted / jnp.maximum(counted.sum(0, keepdims=True), 1) / counted.shape[1]
    decoding, observation_losses = _decode(model, memory, latents, inputs, weight)
    losses = {
        "reward_loss": model.reward.form.loss(rewards, reward / unit),
        "continue_loss": bernoulli_loss(goes_on, folded * ~terminal),
    }
    kl_weights = (settings.kl_prior_weight, settings.kl_posterior_weight, settings.kl_base_weight)
    total = (
        settings.reward_weight * losses["reward_loss"]
        + settings.continue_weight * losses["continue_loss"]
        + balanced_divergence(family, posterior, prior, kl_weights, settings.free_nats)
    )
    if model.recall:
        losses["recall_loss"] = _recall_losses(model, settings, filtered, prior, rows.first)
        total += settings.recall_weight * losses["recall_loss"]
    if model.mask:  # An episode's final row has no mask that means anything.
        losses["mask_loss"] = (
            bernoulli_loss(model.mask(memory, latents), rows.mask).sum(-1) * ~rows.last
        )
        total += losses["mask_loss"]
    loss = settings.observation_weight * decoding + jnp.sum(weight * total)

    entropy, kl = family.entropy(posterior), family.divergence(posterior, prior)
    flat = [x.reshape(*counted.shape, -1) for x in rows.observation]
    elements = sum(x.shape[-1] for x in flat)
    means: dict[str, Any] = losses | {
        "observation_loss": observation_losses,
        "kl": kl,
        "latent_entropy": entropy / family.count,
        "latent_cross_entropy": (entropy + kl) / family.count,
        "observation_log_likelihood": -observation_losses / elements,
        "observation_mean": sum(x.sum(-1, jnp.float32) for x in flat) / elements,
    }
    metrics = {name: tally(values, counted) for name, values in means.items()}
    chance, predicted = jax.nn.sigmoid(goes_on) / folded, model.reward.form.mean(rewards) * unit
    groups = {
        "terminal": ("continue", chance, terminal),
        "nonterminal": ("continue", chance, ~terminal),
        "reward_0": ("predicted", predicted, reward == 0),
        "reward_1": ("predicted", predicted, reward == 1),
    }
    for group, (name, values, members) in groups.items():
        metrics[f"{name}_at_{group}"] = tally(values, counted & members)
        metrics[f"share_{group}"] = tally(members, counted)
    return Fit(loss, filtered, latents, counted, metrics)
