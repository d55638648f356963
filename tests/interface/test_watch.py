from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
import toys
from helpers import command, tiny
from PIL import Image

import canter
from canter.registration import NATIVE_ENVS


class Fading(toys.Counter):
    """Takes no render_mode, and draws frames of an odd size."""

    def render(self):
        return np.full((5, 7, 3), 80 * self.time, np.uint8)


class Typed(toys.Counter):
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def render(self):
        return f"\x1b[31m{'#' * self.time}\x1b[0m\n----"


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(path)
    size = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(*size[::-1], 3) for frame in reader]


@pytest.mark.parametrize("out", ["-a b.mp4", "a.gif"])
def test_every_step_is_a_frame(out):
    video = canter.watch("random", out, env=Fading, episodes=2)
    assert video.returns.tolist() == video.lengths.tolist() == [3, 3]
    shades = [frame.mean() for frame in frames_of(f"./{out}")]
    assert shades == pytest.approx([0, 80, 160, 240] * 2, abs=4)


@pytest.mark.parametrize(
    "env", [*NATIVE_ENVS, "gymnax/Breakout-MinAtar", "CartPole-v1", "ALE/Pong-v5", Typed]
)
@pytest.mark.slow
def test_ours_and_others_move(env):
    canter.watch("random", "a.gif", env=env, max_steps=10)
    with Image.open("a.gif") as image:
        assert max(image.size) >= 320
    assert len({frame.tobytes() for frame in frames_of("a.gif")}) > 2


def test_the_command_films_the_episode_that_evaluation_plays():
    run = tiny()
    done = command("watch", str(run.path), "--out", "a.mp4")
    assert (done.returncode, done.stderr) == (0, "")
    assert len(frames_of("a.mp4")) == 1 + run.evaluations[0].lengths[0]


@pytest.mark.parametrize(
    ("out", "message"), [("a.mp4", "does not render"), ("a.avi", ".mp4, .gif")]
)
def test_mistakes_leave_nothing(out, message):
    with pytest.raises(canter.UsageError, match=message):
        canter.watch("random", out, env=toys.Counter)
    assert not any(Path().iterdir())
