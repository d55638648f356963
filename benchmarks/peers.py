"""Installs each peer in a virtual environment of its own, on our Python, JAX and Gymnasium."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

ENVS = Path(__file__).parent / ".envs"

_JAX = f"jax=={version('jax')}"
_SB3 = ["stable-baselines3", f"gymnasium[mujoco]=={version('gymnasium')}"]
_CANTER = [_JAX, "--editable", str(Path(__file__).parents[1])]

INSTALLS = {  # A list of arguments for each call of pip.
    # Rejax does not run on a later gymnax.
    "rejax": [["rejax", "gymnax==0.0.9", _JAX]],
    "stable-baselines3": [[*_SB3, f"ale-py=={version('ale-py')}", "opencv-python-headless"]],
    "optuna": [[*_SB3, f"optuna=={version('optuna')}"]],
    "canter": [[*_SB3, *_CANTER]],  # Both in one.
    "tasks": [[*_SB3, *_CANTER, "gymnasium[box2d]", "minigrid", "popgym", "highway-env"]],
    "sb3-contrib": [[*_SB3, "sb3-contrib"]],
    "sheeprl": [["sheeprl", f"gymnasium=={version('gymnasium')}"]],
    # The release of TensorFlow Probability that SBX asks for does not import on a new JAX.
    "sbx-rl": [
        [*_SB3, _JAX, "flax", "optax", "tqdm", "rich", "tfp-nightly"],
        ["--no-deps", "sbx-rl"],
    ],
}


def python_of(peer: str) -> Path:
    """The interpreter of the peer's environment, which is made at first use."""
    folder = ENVS / f"{peer}-python{sys.version_info.minor}-{_JAX.replace('==', '')}"
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists() or done.read_text() != repr(INSTALLS[peer]):
        print(f"Installing {peer}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        for arguments in INSTALLS[peer]:
            install = [*uv, "pip", "install", "--compile-bytecode", "--python", python]  # As pip.
            subprocess.run([*install, *arguments], check=True)
        done.write_text(repr(INSTALLS[peer]))
    return python


def version_of(peer: str) -> str:
    code = f"from importlib.metadata import version; print(version({peer!r}))"
    return subprocess.check_output([python_of(peer), "-c", code], text=True).strip()
