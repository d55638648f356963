"""Shows what environments are like, and what runs have learned."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from canter.api.runs import AnyPath, as_path, load_run
from canter.envs.check import Report, check_environment
from canter.envs.source import EnvSource, Wrapper
from canter.errors import UsageError
from canter.reporting.dream import Futures
from canter.reporting.dream_figure import FORMATS, draw_futures
from canter.reporting.files import check_destination, save_figure
from canter.reporting.options import OptionUse, watch_options
from canter.reporting.options_figure import options_figure
from canter.reporting.report import RunReport, check_report_destination
from canter.reporting.settings import DreamSettings, OptionsSettings, ReportSettings
from canter.run import Run
from canter.settings import reject_unknown
from canter.sweeping import effects
from canter.sweeping.records import is_sweep
from canter.sweeping.results import Sweep
from canter.training.settings import EvaluationSettings, RunSettings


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


def report(
    runs: AnyPath | Iterable[AnyPath], out: AnyPath | None = None, **settings: Any
) -> RunReport:
    """Compares runs, which may still be training. A sweep's folder stands for its trials.

    `out` is a page (.html), its charts (.png, .svg, .pdf) or its table (.csv, .json). The
    setting: `scores`.
    """
    reject_unknown(settings, ReportSettings.fields(), "report")
    measure = ReportSettings(**settings).scores
    given = [runs] if isinstance(runs, str | PathLike) else list(runs)
    if not given:
        raise UsageError("No run is given. Name the folders that `train` showed.")
    if out is not None:
        check_report_destination(as_path(out))
    opened, extras = [], []
    for run in given:
        if is_sweep(place := as_path(run)):
            extras.append(effects.section(sweep := Sweep(place)))
            opened += [load_run(path) for path in sweep.leading_runs()]
        else:
            opened.append(run if isinstance(run, Run) else load_run(run))
    distinct = {run.path.resolve(): run for run in opened}.values()
    result = RunReport([run.log() for run in distinct], measure, extras)
    if out is not None:
        result.save(out)
    return result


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
    chosen, place = DreamSettings(**settings), as_path(out)
    check_destination(place, "dream", FORMATS)
    run = run if isinstance(run, Run) else load_run(run)
    futures, layout = run.futures(
        chosen, env=env, env_args=env_args, wrappers=wrappers, reward_from=reward_from
    )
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
    run, place = run if isinstance(run, Run) else load_run(run), as_path(out)
    config = run.configured(env=env, env_args=env_args, wrappers=wrappers, reward_from=reward_from)
    chosen = OptionsSettings(**{"deterministic": config.run.eval_deterministic} | settings).values()
    check_destination(place, "options")
    policy = run.policy(chosen.pop("model_seed"))
    use = watch_options(policy, config.source, EvaluationSettings(**chosen))
    save_figure(options_figure(use), place)
    return use
