"""Reads the command line, runs a command, and turns its outcome into an exit status."""

import contextlib
import ctypes
import itertools
import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import canter
from canter.agents.algorithm import Algorithm
from canter.agents.registry import BUILT_IN, find_algorithm
from canter.cli import parser
from canter.errors import TrainingError, UsageError, lacks_space, suggest


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except UsageError as error:
        return _fail(f"Error: {error}", 2)
    except TrainingError as error:
        return _fail(f"Error: {error}", 1)
    except KeyboardInterrupt as error:
        return _fail(str(error) or "Interrupted. Any checkpoint already saved is kept.", 130)
    except OSError as error:
        if not (lacks_space(error) and error.filename):
            raise
        return _fail(
            f"Error: Cannot write {error.filename}: {error.strerror}. The last checkpoint is "
            "kept. Free some disk space, then continue with `canter resume`.",
            1,
        )


def _fail(message: str, status: int) -> int:
    try:
        print(message, file=sys.stderr, flush=True)
    except (
        OSError
    ):  # Ctrl-C also ends `tee`. Python would try again at exit, and change the status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return status


def _run(words: list[str]) -> int:
    if not words or words[0].startswith("-"):
        top = parser.top_parser()
        print(f"canter {canter.__version__}" if top.read(words) else top.format_help().rstrip())
        return 0
    command, *rest = words
    match command:
        case "train":
            options = parser.train_parser(_algorithm_to_train(rest)).read(rest)
        case "resume":
            options = parser.resume_parser(_algorithm_to_resume(rest)).read(rest)
        case _ if command in parser.FIXED_PARSERS:
            options = parser.FIXED_PARSERS[command]().read(rest)
        case _:
            raise UsageError(
                f"There is no command {command!r}. {suggest(command, parser.COMMANDS)}"
            )

    from canter.cli import commands  # Only now is JAX needed.

    as_json = options.pop("json", False)
    with _stdout_to_stderr(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
        result, text = commands.BY_NAME[command](**options)
    print(text, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps(result))
    return 2 if result.get("errors") else 0


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps standard output for the result, whatever an environment or its C code prints."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _stored_algorithm(path: Path) -> type[Algorithm] | None:
    from canter.training.config import read_toml

    name: Any = read_toml(path).get("algorithm") if path.is_file() else None
    return find_algorithm(name) if isinstance(name, str) else None


def _algorithm_to_train(words: list[str]) -> type[Algorithm] | None:
    """Which flags exist depends on the algorithm, so it is looked for before parsing."""
    if words and not words[0].startswith("-"):
        return find_algorithm(words[0])
    if name := next((word for word in words if word in BUILT_IN), None):
        return BUILT_IN[name]
    given = [word for before, word in itertools.pairwise(words) if before == "--config"]
    return _stored_algorithm(Path(given[-1])) if given else None


def _algorithm_to_resume(words: list[str]) -> type[Algorithm] | None:
    return _stored_algorithm(Path(words[0], "config.toml")) if words else None
