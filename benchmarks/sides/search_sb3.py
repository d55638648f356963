"""Stable-Baselines3's PPO under Optuna, with a process for each core and one shared study."""

import multiprocessing
import os

import job
import optuna
from optuna.storages import journal

settings = job.read()["settings"]
SPACE = settings["search"]
NAMES = {"discount": "gamma", "entropy_coef": "ent_coef"}


def study() -> optuna.Study:
    storage = optuna.storages.JournalStorage(journal.JournalFileBackend("journal"))
    return optuna.create_study(
        storage=storage, study_name="a", direction="maximize", load_if_exists=True
    )


def objective(trial: optuna.Trial) -> float:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    chosen = {
        NAMES.get(k, k): trial.suggest_categorical(k, x)
        if isinstance(x, list)
        else trial.suggest_float(k, **x)
        for k, x in SPACE.items()
        if isinstance(x, list | dict)
    }
    model = PPO(
        "MlpPolicy",
        make_vec_env(settings["env"], settings["num_envs"], seed=0),
        n_steps=settings["rollout_length"],
        n_epochs=settings["epochs"],
        batch_size=settings["minibatch_size"],
        seed=0,
        device="cpu",
        **chosen,
    ).learn(settings["steps"])
    return evaluate_policy(model, make_vec_env(settings["env"], 10, seed=1))[0]


def work(trials: int) -> None:
    study().optimize(objective, n_trials=trials)


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    study()
    with multiprocessing.Pool(cores) as pool:
        pool.map(work, [len(range(k, SPACE["trials"], cores)) for k in range(cores)])
    assert len(study().trials) == SPACE["trials"]
