"""What each command does. Each returns its result as data and as text."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from canter.api import looking, playing, runs, sweeps
from canter.envs.atari_scores import human_normalized
from canter.policy.policy import MAIN
from canter.run import Run
from canter.training.evaluation import Evaluation
from canter.training.scoring import prefix

type Outcome = tuple[dict[str, Any], str]


def _summarise(
    labels: Sequence[str], by_name: Mapping[str, Sequence[Evaluation]], env: object, **facts: Any
) -> Outcome:
    """`by_name` holds, for each of the agent's policies, an evaluation per label."""
    result, lines = dict(facts), []
    for name, evaluations in by_name.items():
        returns = [evaluation.mean_return for evaluation in evaluations]
        columns: dict[str, Any] = {
            "returns": returns,
            "lengths": [e.lengths.mean() for e in evaluations],
        }
        if any(e.successes is not None for e in evaluations):
            columns["success_rates"] = [
                0.0 if e.successes is None else e.successes.mean() for e in evaluations
            ]
        if evaluations[0].info:
            means = [e.info_means for e in evaluations]
            columns["info"] = {key: [each[key] for each in means] for key in means[0]}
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


def evaluate(policy: str, against: str | None = None, **options: Any) -> Outcome:
    source, players, by_name, paired = playing.hold_contest(policy, against, True, options)
    facts = {"seeds": players.seeds} if players.run else {}
    result, text = _summarise(players.labels, by_name, source.env, **facts)
    if paired and paired.against:
        interval = paired.difference_interval
        result |= {"difference": paired.difference, "difference_interval": interval}
        result |= {"against_return": paired.against.mean_return}
        text += f"\n{against}: {paired.against}"
        text += f"\ndifference on the same episodes: {paired.difference:+.4g}"
        text += " (95% interval: {:+.4g} to {:+.4g})".format(*interval) if interval else ""
    return result | {"env": str(source)}, f"{source}\n{text}"


def _played(outcome: Any) -> Outcome:
    path, returns, lengths = dataclasses.astuple(outcome)
    episodes = f"{len(returns):,} episode{'s' * (len(returns) > 1)}"
    text = f"{path}: {episodes}, {lengths.sum():,} steps, return {returns.mean():.5g}"
    return {"out": str(path), "returns": returns.tolist(), "lengths": lengths.tolist()}, text


def export(**options: Any) -> Outcome:
    path, inputs, outputs, checked = playing.export(**options)
    ports = {"inputs": inputs, "outputs": outputs}
    lines = [f"{path}: acts as the policy does on {checked} rows under onnxruntime"]
    lines += [f"  {side[:-1]:<6} {port}" for side, each in ports.items() for port in each]
    described = {side: [port._asdict() for port in each] for side, each in ports.items()}
    return {"out": str(path), **described}, "\n".join(lines)


def report(**options: Any) -> Outcome:
    made = looking.report(**options)
    return {"out": options["out"], "runs": made.table}, f"{made}\nWritten to {options['out']}"


def sweep(file: str, out: str, progress: bool = True, **options: Any) -> Outcome:
    found = sweeps.run_file(file, out, progress, False, options)
    names = ("name", "settings", "state", "score", "returns", "error")
    trials = [{name: getattr(trial, name) for name in names} for trial in found.trials]
    return {"out": str(found.path), "winners": found.winners, "trials": trials}, str(found)


def check(**options: Any) -> Outcome:
    report = looking.check(**options)
    names = ("ok", "errors", "warnings", "steps_per_second")
    return {name: getattr(report, name) for name in names}, str(report)


def dream(**options: Any) -> Outcome:
    futures = looking.dream(**options)
    entries = zip(futures.spec.observations, futures.observations, strict=True)
    pairs = {entry.name: pair for entry, pair in entries} | {"reward": futures.rewards}
    errors = {name: float(np.abs(real - np.float64(x)).mean()) for name, (real, x) in pairs.items()}
    steps = {"context": futures.context, "horizon": len(futures.rewards[0])}
    text = "{out}: {horizon} steps imagined after {context} observed".format(**options | steps)
    text += "".join(f"\n  {name} is off by {x:.3g} on average" for name, x in errors.items())
    return {"out": options["out"], **steps, "mean_absolute_errors": errors}, text


def draw_options(**options: Any) -> Outcome:
    use = looking.options(**options)
    shares = ", ".join(f"{option}: {share:.0%}" for option, share in enumerate(use.shares))
    text = f"{options['out']}: {use} Shares: {shares}"
    facts = {"option_length": use.mean_length, "option_shares": use.shares.tolist()}
    return {"out": options["out"], **facts}, text


BY_NAME: dict[str, Callable[..., Outcome]] = {
    "train": lambda **options: _final(runs.train(**options)),
    "resume": lambda **options: _final(runs.resume(**options)),
    "eval": evaluate,
    "record": lambda **options: _played(playing.record(**options)),
    "watch": lambda **options: _played(playing.watch(**options)),
    "export": export,
    "report": report,
    "sweep": sweep,
    "check": check,
    "dream": dream,
    "options": draw_options,
}
