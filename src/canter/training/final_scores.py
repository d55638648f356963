"""Keeps the evaluation of a seed's policy beside it, so that reports need not play it again."""

import contextlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from canter import storage
from canter.training.directory import POLICY
from canter.training.evaluation import Evaluation

NAME, FORMAT_VERSION = "score.json", 1


class Score(NamedTuple):
    value: float
    info: dict[str, float | None]

    @classmethod
    def of(cls, evaluation: Evaluation) -> Score:
        rate = (
            {}
            if evaluation.successes is None
            else {"success_rate": float(evaluation.successes.mean())}
        )
        return cls(evaluation.mean_return, rate | evaluation.info_means)


def fingerprint(folder: Path, how: Any) -> str:
    """Of the policy, and of `how` it is played."""
    return xxhash.xxh3_128_hexdigest((folder / POLICY).read_bytes() + repr(how).encode())


def remember(folder: Path, key: str, score: Score) -> None:
    with contextlib.suppress(OSError):  # A run that is read-only is played each time.
        content = {"format_version": FORMAT_VERSION, "key": key, **score._asdict()}
        storage.write_whole(folder / NAME, json.dumps(content).encode())


def recall(folder: Path, key: str) -> Score | None:
    with contextlib.suppress(OSError, ValueError, LookupError):
        content = json.loads((folder / NAME).read_bytes())
        if (content["format_version"], content["key"]) == (FORMAT_VERSION, key):
            return Score(content["value"], content["info"])
    return None
