"""Where figures go."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from canter import storage
from canter.errors import UsageError
from canter.imports import import_extra

STILL_FORMATS = ("png", "svg", "pdf", "jpg")


def format_of(path: Path) -> str:
    return path.suffix.lower()[1:]


def check_destination(path: Path, command: str, formats: Sequence[str] = STILL_FORMATS) -> None:
    """Called before any episode is played."""
    if format_of(path) not in formats or path.is_dir():
        raise UsageError(f"Cannot draw to {path}. Name a file ending in .{', .'.join(formats)}.")
    import_extra("matplotlib.figure", "report", f"canter {command}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def save_figure(figure: Any, path: Path) -> None:
    figure.savefig(file := io.BytesIO(), format=format_of(path))
    storage.write_whole(path, file.getvalue())
