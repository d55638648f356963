"""Evaluates, records, films and exports policies."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from canter.api.players import Players, Request
from canter.api.runs import AnyPath, as_path
from canter.envs.source import EnvSource
from canter.errors import UsageError
from canter.policy.files import OwnCode
from canter.policy.policy import MAIN
from canter.reporting import video
from canter.reporting.files import check_destination
from canter.reporting.settings import WatchSettings
from canter.settings import Settings
from canter.training.config import ENV_KEYS
from canter.training.evaluation import Evaluation, evaluate_policies, fields_to_report
from canter.training.recording import Recording, record_episodes
from canter.training.settings import EvaluationSettings, PolicyChoice

if TYPE_CHECKING:
    from canter.exporting.onnx_file import Exported


class Contest(NamedTuple):
    source: EnvSource
    players: Players
    by_name: dict[str, list[Evaluation]]  # For each of the agent's policies, one per player.
    paired: Evaluation | None  # The players' mean in each episode, against their rivals'.


def _pooled(evaluations: Sequence[Evaluation]) -> Evaluation:
    if len(evaluations) == 1:
        return evaluations[0]
    columns = zip(*((x.returns, x.lengths) for x in evaluations), strict=True)
    returns, lengths = (np.mean(column, 0) for column in columns)
    return Evaluation(returns, lengths, None)


def hold_contest(policy: Any, against: Any, as_command: bool, options: dict[str, Any]) -> Contest:
    """The command plays every seed, and keeps training's arguments if it names the same id."""
    request = Request("evaluate", EvaluationSettings, policy, options, as_command)
    players, settings, rivals = request.players, request.settings, None
    if against is not None:
        try:  # A run names its own code, unless that cannot be imported.
            rivals = Players.find(against, OwnCode(), PolicyChoice(), as_command)
        except UsageError:
            rivals = Players.find(against, request.own, PolicyChoice(), as_command)
    host = rivals if rivals and not players.learned else players
    if not as_command and request.env_parts["env"] is not None:
        source = EnvSource.of(*(request.env_parts[key] for key in ENV_KEYS))
    else:
        source = host.source(request.env_parts)
    if rivals and host.learned:
        origin = host.members[0].origin
        source = source.with_preprocessing(origin.get("env_args", ()))
        if settings.log_info is None:
            fields = [
                f"{x.key}?{':sum' * x.summed}" for x in fields_to_report(host.members[0], settings)
            ]
            settings = settings.replace(log_info=fields)
    by_name = {MAIN: players.evaluate(source, settings)}
    if as_command and players.run and not options.get("best"):
        for name in players.run.policy_names[1:]:
            others = [players.run.policy(seed, name) for seed in players.seeds]
            by_name[name] = evaluate_policies(others, source, settings)
    if not rivals:
        return Contest(source, players, by_name, None)
    paired = dataclasses.replace(
        _pooled(by_name[MAIN]), against=_pooled(rivals.evaluate(source, settings))
    )
    return Contest(source, players, by_name, paired)


def evaluate(policy: Any, env: Any = None, *, against: Any = None, **options: Any) -> Evaluation:
    """Plays a policy on a fixed set of episodes.

    Args:
        policy: A policy, a run, the path of either, "random", or a function of the observation
            and, if there is one, the mask. A run stands for its first seed.
        env: Played just as it is given. By default, the one that the policy was trained on.
        against: Another player for the same episodes. The result then has a `difference`.
        **options: `episodes`, `seed`, `deterministic`, `max_steps` and `log_info`; `env_args`,
            `wrappers` and `reward_from`; `best` and `model_seed` to choose within a run; `agent`
            and `encoder` for a file that needs your own code.
    """
    contest = hold_contest(policy, against, False, {"env": env, **options})
    return contest.paired or contest.by_name[MAIN][0]


def _one_player(request: Request) -> tuple[Any, Any, Any]:
    players = request.players
    return (
        players.members[0],
        players.environment(players.source(request.env_parts)),
        request.settings,
    )


def record(policy: Any, out: AnyPath, **options: Any) -> Recording:
    """Writes a policy's episodes as demonstrations: .npz, .hdf5, or a folder for Minari.

    The policy and the options are those of `evaluate`, and `env`. If that is the id that the
    policy was trained on, training's arguments and wrappers stay.
    """
    request = Request("record", EvaluationSettings, policy, options)
    return record_episodes(*_one_player(request), as_path(out))


def watch(policy: Any, out: AnyPath, **options: Any) -> Recording:
    """Films a policy as .mp4 or .gif. The options are those of `record`, and `fps`."""
    request = Request("watch", WatchSettings, policy, options)
    check_destination(as_path(out), "watch", video.FORMATS, video.NEEDS)
    return video.film(*_one_player(request), as_path(out))


def export(policy: Any, out: AnyPath, **options: Any) -> Exported:
    """Writes a policy as ONNX, once onnxruntime has been seen to act as it does.

    The options: `best`, `model_seed`, `agent` and `encoder`, as for `evaluate`.
    """
    players = Request("export", Settings, policy, options).players
    if not players.learned:
        raise UsageError(f"Only a trained policy can be exported, and {policy} is not one.")
    check_destination(
        as_path(out), "export", ["onnx"], dict.fromkeys(("onnx", "onnxruntime"), "onnx")
    )
    from canter.exporting.onnx_file import export_policy

    return export_policy(players.members[0], as_path(out))
