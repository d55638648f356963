"""Evaluations during training: the rows of `evals.csv`, and the best policy."""

import contextlib
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canter.envs.atari_scores import human_normalized
from canter.policy.policy import MAIN, Policy
from canter.training import directory
from canter.training.evaluation import Evaluator
from canter.training.ledger import Ledger
from canter.training.logs import Logs, with_info
from canter.training.plan import Plan


def prefix(name: str) -> str:
    """What the names of a policy's results start with."""
    return "" if name == MAIN else f"{name}_"


class Scoring:
    def __init__(self, plan: Plan, folder: Path, ledger: Ledger, logs: Logs) -> None:
        self._plan, self._folder, self._ledger, self._logs = plan, folder, ledger, logs
        self._settings = plan.config.run

    @property
    def next_step(self) -> float:
        every, latest = self._settings.eval_every, self._ledger.evaluated_step
        if not every:
            return float("inf")
        if latest is None:
            return 0 if self._settings.eval_at_start else every
        return (latest // every + 1) * every

    @property
    def reached(self) -> bool:
        """Whether `stop_at_return` was met. Another budget or target lets the seed go on."""
        return self._ledger.reached == [self._settings.steps, self._settings.stop_at_return]

    def evaluate(self, policies: Mapping[str, Policy], stop: threading.Event) -> None:
        ledger = self._ledger
        row: dict[str, Any] = {"step": ledger.step}
        timing = dict(row)
        logged: dict[str, Any] = {}
        evaluator = Evaluator(
            self._plan.environment, [*policies.values()], self._settings.evaluation
        )
        with contextlib.closing(evaluator):
            for name, policy in policies.items():
                started = time.perf_counter()
                result = evaluator.play(policy, stop)
                speed = result.lengths.sum() / (time.perf_counter() - started)
                timing[f"{prefix(name)}steps_per_second"] = speed
                columns = {"return": result.mean_return, "length": result.lengths.mean()}
                columns["episodes"] = len(result.returns)
                if result.successes is not None:
                    columns["success_rate"] = result.successes.mean()
                score = human_normalized(self._plan.config.source.env, result.mean_return)
                if score is not None:
                    capped = min(1.0, score)
                    columns.update(human_normalized=score, capped=capped, human_gap=1 - capped)
                row |= {prefix(name) + column: value for column, value in columns.items()}
                logged |= {prefix(name) + key: x for key, x in result.info_means.items()}
        self._logs.add_row("evals", with_info(row, logged))
        self._logs.add_row("eval_timing", timing)
        ledger.evaluated_step = ledger.step
        if ledger.best_return is None or row["return"] >= ledger.best_return:
            ledger.best_return = row["return"]
            policies[MAIN].save(self._folder / directory.policy_file("best"))
        if (target := self._settings.stop_at_return) is not None and row["return"] >= target:
            ledger.reached = [self._settings.steps, target]
