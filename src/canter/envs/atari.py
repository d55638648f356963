"""Atari games with the standard preprocessing (Mnih et al., 2015; Machado et al., 2018)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from canter.errors import UsageError
from canter.imports import import_extra
from canter.settings import EnvArguments, setting

PREFIX = "ALE/"


@dataclass(frozen=True, kw_only=True)
class Preprocessing(EnvArguments):
    """These are given as the environment's arguments. Any others go to ale-py."""

    frameskip: int = setting(4, "Frames that each action is held for.", at_least=1, at_most=1000)
    frame_stack: int = setting(4, "Frames in an observation.", at_least=1, at_most=64)
    screen_size: int = setting(84, "Side of a frame.", at_least=1, at_most=1024)
    noop_max: int = setting(30, "Most idle frames before a game.", at_least=0, at_most=10_000)
    repeat_action_probability: float = setting(
        0.25, "Chance that a frame ignores the new action.", at_least=0, at_most=1
    )

    @classmethod
    def among(cls, args: Mapping[str, Any]) -> Preprocessing:
        return cls(**{name: args[name] for name in cls.fields() if name in args})


def is_game(env: object) -> bool:
    return isinstance(env, str) and env.startswith(PREFIX)


def register() -> None:
    ale_py = import_extra("ale_py", "atari", "An Atari game")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def make_game(env_id: str, **args: Any) -> gymnasium.Env[Any, Any]:
    settings = Preprocessing.among(args)
    others = {name: value for name, value in args.items() if name not in settings.fields()}
    if unsupported := others.keys() & {"obs_type", "continuous", "sound_obs"}:
        raise UsageError(
            f"{env_id} has the standard preprocessing, which {min(unsupported)} does not fit. "
            f"For the game as ale-py gives it, use ale_py:{env_id}."
        )
    limit = others.pop("max_episode_steps", None)
    try:
        raw = gymnasium.make(env_id, frameskip=1, repeat_action_probability=0.0, **others)
    except RuntimeError as error:
        plain: Any = gymnasium.make(env_id).unwrapped
        raise UsageError(
            f"{env_id} refused its arguments: {error}. It has the modes "
            f"{plain.ale.getAvailableModes()} and the difficulties "
            f"{plain.ale.getAvailableDifficulties()}."
        ) from None
    env = gymnasium.wrappers.FrameStackObservation(
        Game(raw, settings), settings.frame_stack, padding_type="zero"
    )
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


class Game(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A whole game at its raw score, in small grey frames.

    Seeding the emulator would load the cartridge again, which takes longer than many games last.
    So each game starts from one saved state, and all chance comes from this wrapper's generator.
    """

    def __init__(self, env: Any, settings: Preprocessing) -> None:
        super().__init__(env)
        self._images = import_extra("PIL.Image", "atari", "An Atari game")
        self._settings, self._ale = settings, env.unwrapped.ale
        env.reset(seed=0)
        self._start = self._ale.cloneState(include_rng=True)
        legal = self._ale.getLegalActionSet()
        full = env.action_space.n == len(legal)
        self._actions = legal if full else self._ale.getMinimalActionSet()
        self._idle = self._held = legal[0]
        self._screens = np.zeros((2, *self._ale.getScreenDims()), np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, (settings.screen_size,) * 2, np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        gymnasium.Env.reset(self.env.unwrapped, seed=seed)
        self._ale.restoreState(self._start)
        self._ale.reset_game()
        self._held, most = self._idle, self._settings.noop_max
        for _ in range(self.np_random.integers(min(1, most), most + 1)):
            self._ale.act(self._idle)
            if self._ale.game_over():
                self._ale.reset_game()
        self._screens[:] = self._ale.getScreenGrayscale()
        return self._observe(), {"lives": self._ale.lives()}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        ale, settings, reward = self._ale, self._settings, 0.0
        for frame, chance in enumerate(self.np_random.random(settings.frameskip).tolist()):
            if chance >= settings.repeat_action_probability:
                self._held = self._actions[action]
            reward += ale.act(self._held)
            if frame >= settings.frameskip - 2:  # Some objects are drawn every other frame.
                self._screens[0] = self._screens[1]
                ale.getScreenGrayscale(self._screens[1])
        ended = ale.game_over(with_truncation=False)
        return self._observe(), reward, ended, ale.game_truncated(), {"lives": ale.lives()}

    def _observe(self) -> np.ndarray:
        picture = self._images.fromarray(np.maximum(*self._screens))
        size = (self._settings.screen_size,) * 2
        return np.asarray(picture.resize(size, self._images.Resampling.BILINEAR))
