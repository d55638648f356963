"""What each command does. Each returns its result as data and as text."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from canter import api
from canter.envs.source import EnvSource
from canter.errors import UsageError
from canter.run import Run
from canter.training.evaluation import Evaluation, evaluate_policies
from canter.training.settings import EvaluationSettings

Outcome: TypeAlias = tuple[dict[str, Any], str]


def _summarise(labels: Sequence[str], evaluations: Sequence[Evaluation], **facts: Any) -> Outcome:
    returns = [evaluation.mean_return for evaluation in evaluations]
    result = {"returns": returns, "lengths": [e.lengths.mean() for e in evaluations], **facts}
    if any(e.successes is not None for e in evaluations):
        result["success_rates"] = [
            0.0 if e.successes is None else e.successes.mean() for e in evaluations
        ]
    lines = [
        f"{label}: {evaluation}" for label, evaluation in zip(labels, evaluations, strict=True)
    ]
    if len(returns) > 1:
        lines.append(f"median of {len(returns)} seeds: {np.median(returns):.5g}")
    return result, "\n".join(lines)


def _final(run: Run) -> Outcome:
    labels = [f"seed {seed}, final policy" for seed in run.seeds]
    return _summarise(labels, run.evaluations, seeds=run.seeds, run=str(run.path))


def _source_to_evaluate(stored: Mapping[str, Any], trusted: bool, **given: Any) -> EnvSource:
    """Another environment starts afresh. The same one keeps its arguments and wrappers."""
    env = given["env"]
    if env is not None and env.split(":")[-1] != str(stored.get("env")).split(":")[-1]:
        return EnvSource.from_text({}, **given)
    if not trusted:
        if env is None and ":" in f"{stored.get('env')}{stored.get('env_args', '')}":
            raise UsageError(
                f"This policy was trained on {stored['env']!r}, and a policy file never causes an "
                "import. If you trust that code, name it with --env."
            )
        if stored.get("wrappers") and given["wrappers"] is None:
            raise UsageError(
                f"This policy was trained with the wrappers {stored['wrappers']}, and a policy "
                "file never causes an import. If you trust that code, name each with --wrapper."
            )
    return EnvSource.from_text(stored, **given)


def evaluate(
    target: str,
    env: str | None = None,
    env_args: list[str] | None = None,
    wrappers: list[str] | None = None,
    agent: str | None = None,
    **options: Any,
) -> Outcome:
    settings, facts = EvaluationSettings(**options), {}
    if is_run := Path(target).expanduser().is_dir():
        run = api.load_run(target, agent=agent)
        policies, stored = list(map(run.policy, run.seeds)), run.config
        labels, facts = [f"seed {seed}" for seed in run.seeds], {"seeds": run.seeds}
    else:
        policies, labels = [api.load_policy(target, agent=agent)], [target]
        stored = dict(policies[0].origin)
    source = _source_to_evaluate(stored, is_run, env=env, env_args=env_args, wrappers=wrappers)
    result, text = _summarise(labels, evaluate_policies(policies, source, settings), **facts)
    return result | {"env": str(source)}, f"{source}\n{text}"


def check(**options: Any) -> Outcome:
    report = api.check(**options)
    names = ("ok", "errors", "warnings", "steps_per_second")
    return {name: getattr(report, name) for name in names}, str(report)


BY_NAME: dict[str, Callable[..., Outcome]] = {
    "train": lambda **options: _final(api.train(**options)),
    "resume": lambda **options: _final(api.resume(**options)),
    "eval": evaluate,
    "check": check,
}
