"""Rejax, compiled ahead, with no evaluation, logs or checkpoints."""

import job

work = job.read()

import jax  # noqa: E402
import rejax  # noqa: E402

steps, seeds = work["settings"]["steps"], work["settings"].get("seeds", 1)
rows = job.NUM_ENVS * job.ROLLOUT_LENGTH
steps -= steps % rows
algorithm = rejax.PPO.create(
    env=work["settings"]["env"].removeprefix("canter/"),
    num_envs=job.NUM_ENVS,
    num_steps=job.ROLLOUT_LENGTH,
    num_epochs=job.EPOCHS,
    num_minibatches=rows // job.MINIBATCH_SIZE,
    learning_rate=job.LEARNING_RATE,
    ent_coef=job.ENTROPY_COEF,
    max_grad_norm=job.MAX_GRAD_NORM,
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": job.HIDDEN_SIZES},
    total_timesteps=steps,
    eval_freq=steps,
    skip_initial_evaluation=True,
).replace(eval_callback=lambda *_: 0)

keys = jax.random.PRNGKey(0) if seeds == 1 else jax.random.split(jax.random.PRNGKey(0), seeds)
train = jax.jit(algorithm.train if seeds == 1 else jax.vmap(algorithm.train)).lower(keys).compile()
job.mark(0)
state, _ = jax.block_until_ready(train(keys))
job.mark(int(state.global_step.sum()))
