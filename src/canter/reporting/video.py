"""Films a player's episodes, without a display."""

import contextlib
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from canter.envs.environment import Environment, JaxEnvironment
from canter.errors import UsageError
from canter.imports import install_hint, parameters_of
from canter.nets.settings import ObservationSettings
from canter.policy.policy import Policy
from canter.reporting.colours import colours
from canter.reporting.files import format_of
from canter.reporting.settings import WatchSettings
from canter.storage import PARTIAL
from canter.training.playing import Game
from canter.training.recording import Recording

FORMATS = ("mp4", "gif")
NEEDS = {"imageio_ffmpeg": "video", "PIL.Image": "video"}
SMALLEST_SIDE = 320
USUAL_FPS = 10
GIF_FPS = 50  # Browsers slow down a GIF that is any faster.
_PALETTE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_GIF = ["-gifflags", "0"]  # Or frames are compared by their indices into different palettes.
_MP4 = ["-vcodec", "libx264", "-pix_fmt", "yuv420p", "-preset", "veryfast", "-crf", "20"]


def _rendering(environment: Environment, step: int) -> Any:
    """The environment, told to render to arrays if it can."""
    source = environment.source
    env = source.make_gymnasium(step, as_evaluated=True)
    modes = env.metadata.get("render_modes") or ()
    mode = next((mode for mode in ("rgb_array", "ansi") if mode in modes), "rgb_array")
    if env.render_mode == mode:
        return env
    maker = source.env if callable(source.env) else type(env.unwrapped)
    if isinstance(environment, JaxEnvironment) or "render_mode" not in parameters_of(maker):
        env.unwrapped.render_mode = mode
        return env
    env.close()
    return replace(source, args={**source.args, "render_mode": mode}).make_gymnasium(step)


def _text_frame(text: str) -> np.ndarray:
    from PIL import Image, ImageDraw, ImageFont

    lines = re.sub(r"\x1b\[[\d;]*m", "", text).expandtabs().splitlines()[:60] or [""]
    image = Image.new("RGB", (12 * (min(max(map(len, lines)), 160) + 2), 22 * (len(lines) + 2)))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(18)
    for row, line in enumerate(lines):
        for column, character in enumerate(line[:160]):
            draw.text((12 * column + 18, 22 * row + 33), character, font=font, anchor="mm")
    return np.asarray(image)


def _camera(game: Game, name: str, layout: ObservationSettings) -> Callable[[Any], np.ndarray]:
    """From an observation to a frame. Where nothing is rendered, a picture in it is shown."""
    pictures = ((entry, layout.picture(entry)) for entry in game.spec.observations)
    entry, picture = next((pair for pair in pictures if pair[1]), (None, None))

    def frame(observation: Any) -> np.ndarray:
        try:
            drawn = game.env.render()
        except NotImplementedError:
            drawn = None
        except gymnasium.error.DependencyNotInstalled as error:
            raise UsageError(
                f"{name} needs a package to render ({error}). {install_hint('video')}"
            ) from None
        except Exception as error:
            if not hasattr(game.env.unwrapped, "mujoco_renderer"):
                raise
            raise UsageError(
                f"MuJoCo draws with OpenGL, which did not start ({error}). Without a display, "
                "install OSMesa (on Debian: apt install libosmesa6), or set MUJOCO_GL=egl on a GPU."
            ) from None
        if isinstance(drawn, str):
            return _text_frame(drawn)
        if drawn is not None:
            return _as_rgb(np.asarray(drawn), name)
        if not (entry and picture):
            raise UsageError(
                f"{name} does not render. Give it a method `render` that returns an array "
                "[height, width, 3] of bytes. A JAX environment's takes the state."
            )
        value = np.asarray(entry.pick(observation))[None]
        return (255 * colours(entry, picture, value, value)[0]).astype(np.uint8)

    return frame


def _as_rgb(frame: np.ndarray, name: str) -> np.ndarray:
    frame = frame[..., None] if frame.ndim == 2 else frame
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or not frame.size:
        raise UsageError(f"{name} rendered the shape {frame.shape}. Return [height, width, 3].")
    scale = 255 if frame.dtype.kind in "bf" and frame.max() <= 1 else 1
    return np.broadcast_to(scale * frame[..., :3], (*frame.shape[:2], 3)).astype(np.uint8)


def _encode(frames: Iterator[np.ndarray], path: Path, fps: float) -> None:
    """Small frames are enlarged, and all take the size of the first."""
    import imageio_ffmpeg
    from PIL import Image

    first, kind = next(frames), format_of(path)
    zoom = -(-SMALLEST_SIDE // max(first.shape[:2]))
    width, height = (side * zoom + side * zoom % 2 for side in first.shape[1::-1])
    partial = path.absolute().with_name(path.name + PARTIAL)
    words = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", "-f", "rawvideo"]
    words += ["-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(fps), "-i", "-"]
    words += (
        ["-vf", f"fps={min(fps, GIF_FPS)}:round=up,{_PALETTE}", *_GIF] if kind == "gif" else _MP4
    )
    try:
        with (
            contextlib.suppress(BrokenPipeError),
            subprocess.Popen(
                [*words, "-f", kind, f"file:{partial}"], stdin=subprocess.PIPE
            ) as encoder,
        ):
            assert encoder.stdin
            for frame in itertools.chain([first], frames):
                image = Image.fromarray(frame).resize((width, height), Image.Resampling.NEAREST)
                encoder.stdin.write(image.tobytes())
        if encoder.returncode:
            raise UsageError(
                f"FFmpeg could not write {path}, and says why above. Choose another --out."
            )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _without_display() -> Iterator[None]:
    """What the user has chosen stays. The rest is taken back, or later windows would not open."""
    wanted = {
        "SDL_VIDEODRIVER": "dummy",
        "SDL_AUDIODRIVER": "dummy",
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    }
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        wanted["MUJOCO_GL"] = "osmesa"
    os.environ.update(added := {k: x for k, x in wanted.items() if k not in os.environ})
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@_without_display()
def film(policy: Any, environment: Environment, settings: WatchSettings, path: Path) -> Recording:
    """`policy` is a `Policy`, `RANDOM` or a function."""
    is_policy = isinstance(policy, Policy)
    layout: Any = getattr(policy.agent.settings, "image_layout", "auto") if is_policy else "auto"
    env = _rendering(environment, policy.origin["step"] if is_policy else 0)
    returns, lengths = np.zeros(settings.episodes), np.full(settings.episodes, -1)
    with contextlib.closing(Game(policy, environment, settings, env)) as game:
        camera = _camera(game, environment.source.name, ObservationSettings(image_layout=layout))

        def frames() -> Iterator[np.ndarray]:
            for number in range(settings.episodes):
                for moment in game.episode(number):
                    returns[number] += moment.reward
                    lengths[number] += 1
                    yield camera(moment.observation)

        _encode(frames(), path, settings.fps or env.metadata.get("render_fps") or USUAL_FPS)
    return Recording(path, returns, lengths)
