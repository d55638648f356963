"""The exceptions that Canter raises on purpose. Each message gives a cause and a remedy."""

import difflib
import errno
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake in a setting, a file or an environment."""


class TrainingError(RuntimeError):
    """Training cannot go on. The last checkpoint is intact."""


class Diverged(TrainingError):
    """The agent produced a number that is not finite."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what = what


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training, and the run was saved."""


def lacks_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or else lists them all."""
    options = list(known)
    if close := difflib.get_close_matches(word, options, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(options)}."
