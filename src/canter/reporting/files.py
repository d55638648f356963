"""Where figures and other results go."""

import io
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canter import storage
from canter.errors import UsageError
from canter.imports import import_extra

STILL_FORMATS = ("png", "svg", "pdf", "jpg")
DRAWING = {"matplotlib.figure": "report"}


def format_of(path: Path) -> str:
    return path.suffix.lower()[1:]


def check_destination(
    path: Path,
    command: str,
    formats: Sequence[str] = STILL_FORMATS,
    needs: Mapping[str, str] = DRAWING,
) -> None:
    """Called before any work is done. `needs` gives the extra that brings each module."""
    if format_of(path) not in formats or path.is_dir():
        raise UsageError(f"Cannot write to {path}. Name a file ending in .{', .'.join(formats)}.")
    for module, extra in needs.items():
        import_extra(module, extra, f"canter {command}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def save_figure(figure: Any, path: Path) -> None:
    figure.savefig(file := io.BytesIO(), format=format_of(path))
    storage.write_whole(path, file.getvalue())
