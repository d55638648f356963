"""All that defines a run, from its layers of settings, and as `config.toml`."""

import dataclasses
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import tomli_w

from canter import storage
from canter.agents.algorithm import Algorithm
from canter.agents.registry import BUILT_IN, find_algorithm, name_of
from canter.data.replay import Demos
from canter.demos.loading import FORMS, load_demos
from canter.demos.settings import FROM_PYTHON, DemoSettings
from canter.envs import atari
from canter.envs.environment import Environment
from canter.envs.source import FLAGS, EnvSource
from canter.errors import UsageError, suggest
from canter.nets.settings import load_encoder
from canter.policy.policy import Policy
from canter.settings import AUTO, Code, flag, reject_unknown, show
from canter.training.settings import FIXED_FOR_A_RUN, RunSettings

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20
POLICY_FROM_PYTHON = "<a policy given in Python>"
ENV_KEYS = ("env", "env_args", "wrappers", "reward_from")
_OTHER_KEYS = ("algorithm", "preset", "from_python", *ENV_KEYS)
_BEFORE_THEY_EXISTED = {"reward_from": "", "log_info": [], "init": "", "encoder": AUTO}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over 1 MB, too large for a config file. Check the path.")
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Write a line such as learning_rate = 3e-4 "
            'or steps = "200k" for each setting.'
        ) from None
    storage.check_version(path, values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    result = {name.replace("-", "_"): value for name, value in values.items()}
    if len(result) < len(values):
        raise UsageError(f"{path} gives a setting twice, with hyphens and without. Remove one.")
    return result


@dataclass(frozen=True)
class Config:
    algorithm: Algorithm
    source: EnvSource
    run: RunSettings
    episodes: Any = None  # Demonstrations that were given in Python.
    init: Any = None  # A policy to start from that was given in Python.

    @classmethod
    def merge(
        cls,
        stored: Mapping[str, Any],
        given: Mapping[str, Any],
        inherit: Callable[[Any, type[Algorithm]], Mapping[str, Any]] | None = None,
    ) -> Self:
        """What is `given` beats what a file has `stored`, then the preset, then the defaults.

        Just above those are the settings that `inherit` takes from `init`.
        """
        given = {key: value for key, value in given.items() if value is not None}
        chosen = given.pop("algorithm", stored.get("algorithm"))
        if isinstance(chosen, Algorithm):
            given = chosen.given() | given
            chosen = type(chosen)
        kind = find_algorithm(chosen) if isinstance(chosen, str) else chosen
        if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
            what = "No algorithm is given" if kind is None else f"{kind!r} is not an algorithm"
            raise UsageError(f"{what}. Choose from: {', '.join(BUILT_IN)}.")
        values = {**stored, **given}
        episodes = None
        if "demos" in given and not isinstance(given["demos"], str | PathLike):
            episodes, values["demos"] = given["demos"], FROM_PYTHON
        init = values.get("init")
        if isinstance(init, Policy):
            values["init"] = POLICY_FROM_PYTHON
        reject_unknown(values, [*kind.fields(), *RunSettings.fields(), *_OTHER_KEYS], name_of(kind))
        source = EnvSource.from_text(stored, **{key: given.get(key) for key in ENV_KEYS})
        if (preset := values.get("preset")) is not None:
            if str(preset) not in kind.presets:
                hint = suggest(str(preset), kind.presets) if kind.presets else "It has none."
                raise UsageError(f"{name_of(kind)} has no preset {preset!r}. {hint}")
            on_atari = kind.presets[preset].get("on_atari", {}) if atari.is_game(source.env) else {}
            values = {**kind.presets[preset], **on_atari, **values}
        if inherit and init:
            values = {**inherit(init, kind), **values}
            if not isinstance(init, Policy):  # So that it resumes from any folder.
                values["init"] = str(Path(init).expanduser().absolute())
        if "encoder" in values:
            values["encoder"] = load_encoder(values["encoder"])
        source, values = source.with_preprocessing(values), {**kind.run_defaults, **values}
        return cls(
            kind(**{name: values[name] for name in kind.fields() if name in values}),
            source,
            RunSettings(**{name: values[name] for name in RunSettings.fields() if name in values}),
            episodes,
            init if isinstance(init, Policy) else None,
        )

    def resolve(self, environment: Environment) -> Self:
        """Fills in every setting that was left open and that results depend on."""
        algorithm, steps = self.algorithm, self.run.steps
        if (count := environment.fixed_count) and not algorithm.offline:
            if algorithm.num_envs not in (None, count):
                raise UsageError(
                    f"num_envs is {algorithm.num_envs}, but the VectorEnv holds {count}. "
                    "Leave num_envs out."
                )
            algorithm = algorithm.replace(num_envs=count)
        log_every = min(max(steps // 50, 1), 200_000)
        run = self.run.fill(log_every=log_every)
        if run.stop_at_return is not None and not run.eval_every:
            run = run.replace(eval_every=max(steps // 20, 1))
        algorithm = algorithm.resolve(environment.spec, steps)
        return dataclasses.replace(self, algorithm=algorithm, run=run)

    def with_demos(self, environment: Environment) -> tuple[Self, Demos | None]:
        """Reads and checks them, if the resolved algorithm wants any."""
        algorithm, needs = self.algorithm, self.algorithm.demo_needs
        if not (needs and isinstance(algorithm, DemoSettings)):
            return self, None
        name = algorithm.demos
        if not name:
            raise UsageError(f"{name_of(type(algorithm))} needs --demos. {FORMS}")
        if name == FROM_PYTHON and self.episodes is None:
            raise UsageError(
                "The demonstrations were given in Python, and a file cannot hold them. Pass "
                "demos= again, or name a file of the same episodes with --demos."
            )
        limits = environment.episode_limit, algorithm.demo_reward_threshold, self.reward_limit
        given = name if self.episodes is None else self.episodes
        demos = load_demos(given, environment.spec, needs, *limits)
        if (path := Path(name).expanduser()).exists():  # So that it resumes from any folder.
            algorithm = algorithm.replace(demos=str(path.absolute()))
        return dataclasses.replace(self, algorithm=algorithm.suit(demos)), demos

    @property
    def reward_limit(self) -> float:
        clip = (
            atari.is_game(self.source.env) if self.run.reward_clip is None else self.run.reward_clip
        )
        return float(clip or "inf")

    def objects(self) -> dict[str, Any]:
        """What its file may be unable to hold, as `merge` takes it."""
        source, own = self.source, getattr(self.algorithm, "encoder", None)
        parts = {"env": source.env, "env_args": source.args, "wrappers": source.wrappers}
        given = {"algorithm": type(self.algorithm), "encoder": own, "demos": self.episodes}
        return parts | given | {"init": self.init}

    def values(self) -> dict[str, Any]:
        """Plain data, as in `config.toml`."""

        def plain(value: Any) -> Any:
            value = str(value) if isinstance(value, Code) else value
            return AUTO if value is None else list(value) if isinstance(value, tuple) else value

        settings = self.run.values() | self.algorithm.values()
        return {
            "algorithm": name_of(type(self.algorithm)),
            **self.source.to_text(),
            **{name: plain(value) for name, value in settings.items()},
        }

    def write(self, path: Path) -> None:
        text = tomli_w.dumps({"format_version": FORMAT_VERSION, **self.values()})
        storage.write_whole(path, text.encode())

    def changes_since(self, earlier: Mapping[str, Any]) -> list[str]:
        """A line on each setting that differs. Refuses those that a run cannot change."""
        free = {name for name, field in self.algorithm.fields().items() if field.resumable}
        free |= RunSettings.fields().keys() - FIXED_FOR_A_RUN
        lines = []
        for name, new in self.values().items():
            old = earlier.get(name, _BEFORE_THEY_EXISTED.get(name, new))
            # A file cannot hold a Python object, so there is nothing to compare it with.
            unknown = name in earlier.get("from_python", ()) or (
                name == "env" and not isinstance(self.source.env, str)
            )
            unknown |= name == "encoder" and AUTO not in (old, new)
            if new == old or unknown or name == "from_python":
                continue
            if name not in free:
                raise UsageError(
                    f"{name} ({FLAGS.get(name, flag(name))}) was {show(old)} when this run began, "
                    f"and cannot become {show(new)}. Keep it, or start a new run with "
                    "`canter train`."
                )
            lines.append(f"{name}: {show(old)} becomes {show(new)}.")
            if name == "steps":
                lines.append(
                    "Schedules now span the new budget, so a fallen rate may rise again. Settings "
                    "that count steps or rows, such as exploration_steps, stay as they are."
                )
        return lines
