"""The public functions. The command line is a thin layer over these."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from canter import devices
from canter.agents.algorithm import Algorithm
from canter.envs.check import Report, check_environment
from canter.envs.environment import open_environment
from canter.envs.source import EnvSource, Wrapper
from canter.errors import UsageError
from canter.imports import import_object
from canter.nets.settings import ObservationSettings
from canter.policy.policy import Policy, read_policy
from canter.policy.world_model import WorldModel, read_world_model
from canter.report.dream import Futures, compare_futures
from canter.report.dream_figure import FORMATS, draw_futures
from canter.report.files import check_destination, save_figure
from canter.report.options import OptionUse, watch_options
from canter.report.options_figure import options_figure
from canter.report.settings import DreamSettings, OptionsSettings
from canter.run import Run
from canter.settings import reject_unknown
from canter.training import launch
from canter.training.config import Config, read_toml
from canter.training.evaluation import Evaluation, environment_for, evaluate_policies
from canter.training.progress import Progress
from canter.training.recording import RANDOM, Recording, record_episodes
from canter.training.seed import Callback
from canter.training.settings import EvaluationSettings, RunSettings

AnyPath: TypeAlias = str | PathLike[str]
AgentName: TypeAlias = str | type[Algorithm] | None

devices.start()  # Before a user's JAX environment can start JAX with a single CPU device.


def _path(path: AnyPath | Run) -> Path:
    return path.path if isinstance(path, Run) else Path(path).expanduser()


def _finished(path: Path, config: Config) -> Run:
    source = config.source
    parts = {"env": source.env, "env_args": source.args, "wrappers": source.wrappers}
    return Run(path, parts, type(config.algorithm))


def train(
    algorithm: str | Algorithm | type[Algorithm] | None = None,
    env: Any = None,
    *,
    out: AnyPath | None = None,
    config: AnyPath | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Trains an agent and returns its run.

    Args:
        algorithm: A name, `"my_module:MyAgent"`, or typed settings such as `canter.PPO()`.
        env: An id, a function that returns a `gymnasium.Env`, a `VectorEnv` or a JAX environment.
        out: The run's folder. By default, a new one under `runs/`.
        config: A TOML file of settings, such as another run's `config.toml`.
        callback: Called as `callback(seed, step, metrics, policy)` at each logging interval.
            Returning True stops that seed.
        progress: Whether to show progress on standard error.
        **settings: `steps`, `seed`, `seeds`, `preset`, `env_args`, `wrappers`, and whatever else
            `canter train ALGORITHM --help` lists. They beat `config`, which beats the preset.
    """
    stored = read_toml(_path(config)) if config else {}
    merged = Config.merge(stored, {"algorithm": algorithm, "env": env, **settings})
    folder = None if out is None else _path(out)
    return _finished(*launch.start(merged, folder, Progress(progress), callback))


def resume(
    run: AnyPath | Run,
    *,
    env: Any = None,
    agent: AgentName = None,
    callback: Callback | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Continues a run from its checkpoints, to `steps` in total if that is given.

    What was given as a Python object (`env`, `env_args`, `wrappers`) is passed again. Of the
    other settings, numbers such as `learning_rate` may change; the network's shape may not.
    """
    changes = {"algorithm": agent, "env": env, **settings}
    return _finished(*launch.carry_on(_path(run), changes, Progress(progress), callback))


def load_run(
    path: AnyPath,
    *,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    agent: AgentName = None,
) -> Run:
    """Opens a run. The keywords supply again what was given as a Python object."""
    return Run(_path(path), {"env": env, "env_args": env_args, "wrappers": wrappers}, agent)


def load_policy(path: AnyPath, *, agent: AgentName = None) -> Policy:
    """Loads a policy file, or the first seed's policy of a run directory."""
    place = _path(path)
    return Run(place, agent=agent).policy() if place.is_dir() else read_policy(place, agent)


def load_world_model(path: AnyPath, *, agent: AgentName = None) -> WorldModel:
    """Loads a world model's file, or the first seed's world model of a run directory."""
    place = _path(path)
    return (
        Run(place, agent=agent).world_model() if place.is_dir() else read_world_model(place, agent)
    )


def dream(
    run: AnyPath | Run,
    out: AnyPath,
    *,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    reward_from: str | None = None,
    **settings: Any,
) -> Futures:
    """Draws an episode's real future beside the one that the run's world model imagines.

    The settings: `context`, `horizon`, `seed` and `model_seed`.
    """
    reject_unknown(settings, DreamSettings.fields(), "dream")
    chosen, place = DreamSettings(**settings), _path(out)
    check_destination(place, "dream", FORMATS)
    run = run if isinstance(run, Run) else load_run(run)
    model, policy = run.world_model(chosen.model_seed), run.policy(chosen.model_seed)
    config = run.configured(env=env, env_args=env_args, wrappers=wrappers, reward_from=reward_from)
    futures = compare_futures(policy, model, config, chosen)
    layout = ObservationSettings(image_layout=run.config.get("image_layout", "auto"))
    draw_futures(futures, layout, place)
    return futures


def options(
    run: AnyPath | Run,
    out: AnyPath,
    *,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    reward_from: str | None = None,
    **settings: Any,
) -> OptionUse:
    """Draws episodes coloured by option and, for FourRooms, each option on the map.

    The settings: `episodes`, `seed`, `deterministic`, `max_steps` and `model_seed`.
    """
    reject_unknown(settings, OptionsSettings.fields(), "options")
    run, place = run if isinstance(run, Run) else load_run(run), _path(out)
    config = run.configured(env=env, env_args=env_args, wrappers=wrappers, reward_from=reward_from)
    chosen = OptionsSettings(**{"deterministic": config.run.eval_deterministic} | settings).values()
    check_destination(place, "options")
    policy = run.policy(chosen.pop("model_seed"))
    use = watch_options(policy, config.source, EvaluationSettings(**chosen))
    save_figure(options_figure(use), place)
    return use


def evaluate(
    policy: Policy | Run | AnyPath,
    env: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    reward_from: str | None = None,
    **settings: Any,
) -> Evaluation:
    """Plays a policy on `env`. The settings: `episodes`, `seed`, `deterministic`, `max_steps`."""
    reject_unknown(settings, EvaluationSettings.fields(), "evaluate")
    if isinstance(policy, str | PathLike):
        policy = load_policy(policy)
    elif isinstance(policy, Run):
        policy = policy.policy()
    elif not isinstance(policy, Policy):
        raise UsageError(f"{policy!r} is not a policy. Pass run.policy() or a policy file's path.")
    source = EnvSource.of(env, env_args, wrappers, reward_from)
    return evaluate_policies([policy], source, EvaluationSettings(**settings))[0]


def record(
    policy: Policy | Run | AnyPath | Callable[..., Any],
    out: AnyPath,
    *,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    reward_from: str | None = None,
    agent: AgentName = None,
    **settings: Any,
) -> Recording:
    """Writes a policy's episodes as demonstrations: .npz, .hdf5, or a folder for Minari.

    `policy` may also be "random" or a function of the observation and, if there is one, the mask.
    Those need `env`. The settings are those of `evaluate`.
    """
    reject_unknown(settings, EvaluationSettings.fields(), "record")
    given = {"env": env, "env_args": env_args, "wrappers": wrappers, "reward_from": reward_from}
    player: Any = policy
    if isinstance(policy, str | PathLike) and (place := _path(policy)).exists():
        player = load_run(place, agent=agent) if place.is_dir() else read_policy(place, agent)
    elif isinstance(policy, str) and ":" in policy:
        player = import_object(policy)
    if isinstance(player, Run):
        settings.setdefault("deterministic", player.config.get("eval_deterministic", True))
        source, player = player.source_with(**given), player.policy()
    elif isinstance(player, Policy):
        source = EnvSource.to_play(player.origin, False, **given)
    elif player == RANDOM or callable(player):
        source = EnvSource.from_text({}, **given)
    else:
        raise UsageError(
            f"There is no run or policy file {str(policy)!r}. Give one, or {RANDOM}, or "
            "my_module:function."
        )
    fitted = isinstance(player, Policy)
    environment = environment_for([player], source) if fitted else open_environment(source)
    return record_episodes(player, environment, EvaluationSettings(**settings), _path(out))


def check(
    env: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    reward_from: str | None = None,
    observation_keys: Sequence[str] = (),
) -> Report:
    """Looks for the usual mistakes in an environment, and measures its speed. Print the result."""
    keys = RunSettings.fields()["observation_keys"].convert(observation_keys)
    return check_environment(EnvSource.of(env, env_args, wrappers, reward_from), keys)
