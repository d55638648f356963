"""Stable-Baselines3, sb3-contrib or SBX, with no normalisers, logs or checkpoints."""

import job

work = job.read()

import torch  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv  # noqa: E402


class Marks(BaseCallback):
    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps:  # SBX compiles during its first update.
            job.mark(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return True


def main() -> None:
    if threads := work.get("threads"):
        torch.set_num_threads(threads)
    sizes, policy = list(job.HIDDEN_SIZES), "MlpPolicy"
    network = {"net_arch": {"pi": sizes, "vf": sizes}}
    if work["settings"].get("hidden_sizes") == []:  # The Nature network, shared.
        policy, network = "CnnPolicy", {}
    match work["library"]:
        case "sbx-rl":
            from sbx import PPO
        case "sb3-contrib":
            from sb3_contrib import RecurrentPPO as PPO

            policy, network["lstm_hidden_size"] = "MlpLstmPolicy", job.MEMORY_SIZE
        case _:
            from stable_baselines3 import PPO

    vector = SubprocVecEnv if work.get("processes") else DummyVecEnv
    env, args = work["settings"]["env"], work["settings"].get("env_args")
    model = PPO(
        policy,
        make_vec_env(env, job.NUM_ENVS, seed=0, env_kwargs=args, vec_env_cls=vector),
        n_steps=job.ROLLOUT_LENGTH,
        n_epochs=job.EPOCHS,
        batch_size=job.MINIBATCH_SIZE,
        learning_rate=job.LEARNING_RATE,
        ent_coef=job.ENTROPY_COEF,
        max_grad_norm=job.MAX_GRAD_NORM,
        policy_kwargs=network,
        seed=0,
        device="cpu",
    )
    model.learn(work["settings"]["steps"], callback=Marks())
    job.mark(model.num_timesteps)
    model.env.close()


if __name__ == "__main__":
    main()
