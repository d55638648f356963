"""Rejax, compiled ahead, with no evaluation, logs or checkpoints."""

import functools

import job

settings = job.read()["settings"]

import jax  # noqa: E402
import rejax  # noqa: E402
from flax import linen  # noqa: E402
from rejax.networks import DiscretePolicy, VNetwork  # noqa: E402


class GridTrunk(linen.Module):
    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = linen.relu(linen.Conv(16, (3, 3), padding="VALID")(x))
        return linen.relu(linen.Dense(128)(x.reshape(len(x), -1)))


class GridPolicy(DiscretePolicy):
    def setup(self) -> None:
        self.features, self.action_logits = GridTrunk(), linen.Dense(self.action_dim)


steps, seeds, count = settings["steps"], settings.get("seeds", 1), settings["num_envs"]
rows = count * settings["rollout_length"]
steps -= steps % rows
common = {
    "env": settings["env"].partition("/")[2],
    "num_envs": count,
    "learning_rate": settings["learning_rate"],
    "total_timesteps": steps,
    "eval_freq": steps,
    "skip_initial_evaluation": True,
}
if settings["algorithm"] == "dqn":  # It takes its gradient steps after every tick.
    algorithm = rejax.DQN.create(
        **common,
        num_epochs=count // settings["update_every"],
        batch_size=settings["batch_size"],
        buffer_size=settings["replay_capacity"],
        fill_buffer=settings["warmup_steps"],
        target_update_freq=settings["target_every"],
        eps_end=settings["epsilon_end"],
        ddqn=False,
        agent_kwargs={"activation": "relu"},  # Its hidden layers are always 64 and 64.
    )
else:
    algorithm = rejax.PPO.create(
        **common,
        num_steps=settings["rollout_length"],
        num_epochs=settings["epochs"],
        num_minibatches=rows // settings["minibatch_size"],
        ent_coef=settings["entropy_coef"],
        max_grad_norm=settings["max_grad_norm"],
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": settings["hidden_sizes"]},
    )
if "MinAtar" in settings["env"]:
    # Its actor and critic cannot share a trunk. A linear critic spares it a second one.
    actor = GridPolicy(algorithm.actor.action_dim, (), linen.relu)
    algorithm = algorithm.replace(actor=actor, critic=VNetwork((), linen.relu))
algorithm = algorithm.replace(eval_callback=lambda *_: 0)

keys = jax.random.PRNGKey(0) if seeds == 1 else jax.random.split(jax.random.PRNGKey(0), seeds)


def at_rate(rate: float, keys: jax.Array) -> object:
    train = algorithm.replace(learning_rate=rate).train
    return train(keys) if seeds == 1 else jax.vmap(train)(keys)


if rates := settings.get("grid", {}).get("learning_rate"):
    whole = functools.partial(jax.vmap(at_rate, (0, None)), jax.numpy.array(rates))
else:
    whole = functools.partial(at_rate, settings["learning_rate"])
train = jax.jit(whole).lower(keys).compile()
job.mark(0)
state, _ = jax.block_until_ready(train(keys))
job.mark(int(state.global_step.sum()))
