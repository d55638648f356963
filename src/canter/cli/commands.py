"""What each command does. Each returns its result as data and as text."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from canter import api
from canter.envs.atari_scores import human_normalized
from canter.envs.source import EnvSource
from canter.policy.policy import MAIN
from canter.run import Run
from canter.training.evaluation import Evaluation, evaluate_policies
from canter.training.scoring import prefix
from canter.training.settings import EvaluationSettings

Outcome: TypeAlias = tuple[dict[str, Any], str]


def _summarise(
    labels: Sequence[str], by_name: Mapping[str, Sequence[Evaluation]], env: object, **facts: Any
) -> Outcome:
    """`by_name` holds, for each of the agent's policies, an evaluation per label."""
    result, lines = dict(facts), []
    for name, evaluations in by_name.items():
        returns = [evaluation.mean_return for evaluation in evaluations]
        columns = {"returns": returns, "lengths": [e.lengths.mean() for e in evaluations]}
        if any(e.successes is not None for e in evaluations):
            columns["success_rates"] = [
                0.0 if e.successes is None else e.successes.mean() for e in evaluations
            ]
        scores = [human_normalized(env, value) for value in returns]
        if scores[0] is not None:
            columns["human_normalized"] = scores
        result |= {prefix(name) + key: values for key, values in columns.items()}
        which = "" if name == MAIN else f" ({name})"
        for label, evaluation, score in zip(labels, evaluations, scores, strict=True):
            human = "" if score is None else f", {score:.0%} of the way from random to human"
            lines.append(f"{label}{which}: {evaluation}{human}")
        if len(returns) > 1:
            lines.append(f"median of {len(returns)} seeds{which}: {np.median(returns):.5g}")
    return result, "\n".join(lines)


def _final(run: Run) -> Outcome:
    labels = [f"seed {seed}, final policy" for seed in run.seeds]
    by_name = {name: run.evaluate(name) for name in run.policy_names}
    return _summarise(labels, by_name, run.config["env"], seeds=run.seeds, run=str(run.path))


def evaluate(
    target: str,
    env: str | None = None,
    env_args: list[str] | None = None,
    wrappers: list[str] | None = None,
    reward_from: str | None = None,
    agent: str | None = None,
    **options: Any,
) -> Outcome:
    settings, facts = EvaluationSettings(**options), {}
    if is_run := Path(target).expanduser().is_dir():
        run = api.load_run(target, agent=agent)
        policies = {name: [run.policy(s, name) for s in run.seeds] for name in run.policy_names}
        stored = run.config
        settings = settings.replace(
            **{"deterministic": stored.get("eval_deterministic", True)} | options
        )
        labels, facts = [f"seed {seed}" for seed in run.seeds], {"seeds": run.seeds}
    else:
        policies, labels = {MAIN: [api.load_policy(target, agent=agent)]}, [target]
        stored = dict(policies[MAIN][0].origin)
    given = {"env": env, "env_args": env_args, "wrappers": wrappers, "reward_from": reward_from}
    source = EnvSource.to_play(stored, is_run, **given)
    by_name = {name: evaluate_policies(each, source, settings) for name, each in policies.items()}
    result, text = _summarise(labels, by_name, source.env, **facts)
    return result | {"env": str(source)}, f"{source}\n{text}"


def record(**options: Any) -> Outcome:
    path, returns, lengths = dataclasses.astuple(api.record(**options))
    text = (
        f"{path}: {len(returns):,} episodes, {lengths.sum():,} steps, return {returns.mean():.5g}"
    )
    return {"out": str(path), "returns": returns.tolist(), "lengths": lengths.tolist()}, text


def check(**options: Any) -> Outcome:
    report = api.check(**options)
    names = ("ok", "errors", "warnings", "steps_per_second")
    return {name: getattr(report, name) for name in names}, str(report)


def dream(**options: Any) -> Outcome:
    futures = api.dream(**options)
    entries = zip(futures.spec.observations, futures.observations, strict=True)
    pairs = {entry.name: pair for entry, pair in entries} | {"reward": futures.rewards}
    errors = {name: float(np.abs(real - np.float64(x)).mean()) for name, (real, x) in pairs.items()}
    steps = {"context": futures.context, "horizon": len(futures.rewards[0])}
    text = "{out}: {horizon} steps imagined after {context} observed".format(**options | steps)
    text += "".join(f"\n  {name} is off by {x:.3g} on average" for name, x in errors.items())
    return {"out": options["out"], **steps, "mean_absolute_errors": errors}, text


def draw_options(**options: Any) -> Outcome:
    use = api.options(**options)
    shares = ", ".join(f"{option}: {share:.0%}" for option, share in enumerate(use.shares))
    text = f"{options['out']}: {use} Shares: {shares}"
    facts = {"option_length": use.mean_length, "option_shares": use.shares.tolist()}
    return {"out": options["out"], **facts}, text


BY_NAME: dict[str, Callable[..., Outcome]] = {
    "train": lambda **options: _final(api.train(**options)),
    "resume": lambda **options: _final(api.resume(**options)),
    "eval": evaluate,
    "record": record,
    "check": check,
    "dream": dream,
    "options": draw_options,
}
