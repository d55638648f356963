"""An environment as the user named it, and how to make one from that."""

import ast
import contextlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from canter.envs import atari, from_gymnax, native
from canter.envs.reward_from import JaxRewardFrom, RewardFrom
from canter.errors import UsageError, suggest
from canter.imports import import_extra, import_module, import_object, install_hint
from canter.registration import NATIVE_ENVS

type Wrapper = str | Callable[[Any], Any]

_ROBOTICS = "gymnasium_robotics"
_EXTRAS = ("mujoco", "box2d")
FLAGS = {"env": "--env", "env_args": "--env-arg", "wrappers": "--wrapper"}


def is_jax_env(env: Any) -> bool:
    names = ("observation_space", "action_space", "reset", "step")
    foreign = isinstance(env, gymnasium.Env | VectorEnv | type)
    return not foreign and all(hasattr(env, name) for name in names)


def parse_args(items: Mapping[str, Any] | Iterable[str] | str) -> dict[str, Any]:
    """Arguments from a mapping or from `name=value` texts. A bare word is a string."""
    if isinstance(items, Mapping):
        return dict(items)
    args = {}
    for item in items if isinstance(items, list | tuple) else [items]:
        name, equals, text = (part.strip() for part in str(item).partition("="))
        if not equals or not name.isidentifier():
            raise UsageError(f"--env-arg takes name=value, such as truck_cost=900, not {item!r}.")
        # Left as text, 'false' would count as true.
        text = {"true": "True", "false": "False", "none": "None"}.get(text.lower(), text)
        try:
            args[name] = ast.literal_eval(text)
        except ValueError, SyntaxError, TypeError:
            if any(mark in text for mark in "()[]{}'\""):
                raise UsageError(
                    f"The value in --env-arg {item} is not a literal. "
                    "Use a number, a word, a quoted string, or a list, tuple or dict of those."
                ) from None
            args[name] = text
    return args


def _is_literal(value: Any) -> bool:
    try:
        return repr(ast.literal_eval(repr(value))) == repr(value)
    except ValueError, SyntaxError, TypeError:
        return False


def _parse_wrapper(text: str) -> tuple[str, list[Any], dict[Any, Any]]:
    module, _, call = text.strip().partition(":")
    try:
        match ast.parse(call.strip(), mode="eval").body:
            case ast.Name(name):
                return f"{module}:{name}", [], {}
            case ast.Call(ast.Name(name), args, keywords) if all(item.arg for item in keywords):
                values = {item.arg: ast.literal_eval(item.value) for item in keywords}
                return f"{module}:{name}", [ast.literal_eval(arg) for arg in args], values
    except ValueError, SyntaxError, TypeError:
        pass
    raise UsageError(
        f"The wrapper {text!r} is not understood. Write 'my_module:Tax' or "
        "'my_module:Tax(rate=5)', with literal values only."
    )


def _call(function: Callable[..., Any], what: str, *args: Any, **keywords: Any) -> Any:
    """Calls user code. A mismatch of arguments is a usage error; its own exceptions pass."""
    try:
        return function(*args, **keywords)
    except TypeError as error:
        signs = ("unexpected keyword argument", "required positional", "required keyword-only")
        named = any(f"'{name}'" in str(error) for name in keywords) or "missing" in str(error)
        if named and any(sign in str(error) for sign in signs) and _is_shallow(error):
            reason = str(error).split(" was raised from")[0].rstrip("?")
            raise UsageError(f"The arguments do not fit {what}: {reason}. Correct them.") from None
        raise


def _is_shallow(error: BaseException) -> bool:
    """Whether an error arose in making the call, before any of the user's code ran."""
    trace = (error.__context__ or error).__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    module = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    return module.startswith((__name__, atari.__name__, "gymnasium."))


@dataclass(frozen=True)
class EnvSource:
    """An id, a function or an object, with its arguments and wrappers."""

    env: Any
    args: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    reward_from: str = ""  # A field of `info`.

    @classmethod
    def of(
        cls, env: Any, args: Any = None, wrappers: Any = None, reward_from: Any = None
    ) -> EnvSource:
        """Checks what a user passed, without importing or making anything."""
        if isinstance(env, gymnasium.Env):
            raise UsageError(
                "Canter needs many copies of the environment, so it takes a function that makes "
                "one, such as `lambda: MyEnv()`, and not the environment itself."
            )
        if not (isinstance(env, str | VectorEnv) or callable(env) or is_jax_env(env)):
            raise UsageError(
                f"{env!r} is not an environment. Give an id such as 'CartPole-v1', a function "
                "that returns a gymnasium.Env, a VectorEnv, or a JAX environment."
            )
        listed = wrappers if isinstance(wrappers, list | tuple) else [wrappers] if wrappers else []
        for wrapper in listed:
            if not callable(wrapper):
                _parse_wrapper(str(wrapper))
        if isinstance(env, str):  # As in Gymnasium, the version may be left out.
            env = next((name for name in NATIVE_ENVS if name.rpartition("-v")[0] == env), env)
        if not isinstance(reward_from or "", str):
            raise UsageError(f"reward_from takes the name of a field of info, not {reward_from!r}.")
        return cls(env, parse_args(args or {}), tuple(listed), reward_from or "")

    @property
    def name(self) -> str:
        if isinstance(self.env, str):
            return self.env
        return getattr(self.env, "__name__", type(self.env).__name__)

    @property
    def is_stock(self) -> bool:
        """Whether this is Gymnasium's own or a game, and holds none of the user's code or state."""
        spec = gymnasium.registry.get(self.env) if isinstance(self.env, str) else None
        own = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")
        wrapped = self.wrappers or (spec and spec.additional_wrappers)
        return (own or atari.is_game(self.env)) and not wrapped and "render_mode" not in self.args

    def with_preprocessing(self, defaults: Mapping[str, Any] | Iterable[str]) -> EnvSource:
        """Spells out a game's preprocessing, for files to record. Open parts take `defaults`."""
        if not atari.is_game(self.env):
            return self
        settings = atari.Preprocessing.among(parse_args(defaults) | dict(self.args))
        return replace(self, args=settings.values() | dict(self.args))

    def to_text(self) -> dict[str, Any]:
        """How config and policy files hold it. `from_python` lists the parts that have no text."""
        args = [f"{name}={value!r}" for name, value in self.args.items()]
        texts = {
            "env": (self.name, isinstance(self.env, str)),
            "env_args": (args, all(map(_is_literal, self.args.values()))),
            "wrappers": (list(self.wrappers), all(isinstance(w, str) for w in self.wrappers)),
        }
        result = {
            key: text if exact or key == "env" else [] for key, (text, exact) in texts.items()
        }
        result |= {"reward_from": self.reward_from}
        lacking = [key for key, (_, exact) in texts.items() if not exact]
        return result | ({"from_python": lacking} if lacking else {})

    @classmethod
    def from_text(cls, stored: Mapping[str, Any], **given: Any) -> EnvSource:
        """The inverse of `to_text`. Given parts replace the stored ones, and arguments merge."""
        parts = {key: value for key, value in given.items() if value is not None}
        if lacking := [k for k in FLAGS if k in stored.get("from_python", ()) and k not in parts]:
            raise UsageError(
                f"This was trained on {stored.get('env')} as given in Python, which a file cannot "
                f"hold. Pass {' and '.join(f'{key}=' for key in lacking)} again in Python, or "
                f"give {' and '.join(FLAGS[key] for key in lacking)}."
            )
        if "env" not in parts and "env" not in stored:
            raise UsageError("No environment is given. Name one, such as CartPole-v1.")
        args, merged = parse_args(stored.get("env_args", {})), {**stored, **parts}
        if atari.is_game(stored.get("env")) and not atari.is_game(merged["env"]):
            args = {k: x for k, x in args.items() if k not in atari.Preprocessing.fields()}
        args |= parse_args(parts.get("env_args", {}))
        return cls.of(merged["env"], args, merged.get("wrappers"), merged.get("reward_from"))

    @classmethod
    def from_untrusted(cls, stored: Mapping[str, Any], **given: Any) -> EnvSource:
        """Like `from_text`, for a policy file: only what is `given` may cause an import."""
        if given.get("env") is None and ":" in f"{stored.get('env')}{stored.get('env_args', '')}":
            raise UsageError(
                f"This policy was trained on {stored['env']!r}, and a policy file never causes an "
                "import. If you trust that code, name it with --env, or make it yourself in Python."
            )
        if stored.get("wrappers") and given.get("wrappers") is None:
            raise UsageError(
                f"This policy was trained with the wrappers {stored['wrappers']}, and a policy "
                "file never causes an import. If you trust that code, name each with --wrapper."
            )
        return cls.from_text(stored, **given)

    @classmethod
    def to_play(cls, stored: Mapping[str, Any], trusted: bool, **given: Any) -> EnvSource:
        """Another environment starts afresh. The same one keeps its arguments and wrappers."""
        env, earlier = given.get("env"), str(stored.get("env"))
        if isinstance(env, str) and env.split(":")[-1] != earlier.split(":")[-1]:
            return cls.from_text({}, **given)
        return (cls.from_text if trusted else cls.from_untrusted)(stored, **given)

    def __str__(self) -> str:
        usual = atari.Preprocessing().values().items() if atari.is_game(self.env) else ()
        args = [
            f"{name}={value!r}" for name, value in self.args.items() if (name, value) not in usual
        ]
        wrappers = [getattr(wrapper, "__name__", str(wrapper)) for wrapper in self.wrappers]
        wrappers += [f"reward from {self.reward_from}"] if self.reward_from else []
        return " + ".join([self.name + (f"({', '.join(args)})" if args else ""), *wrappers])

    def make(self) -> Any:
        """A `gymnasium.Env`, a `VectorEnv` or a JAX environment. Wrappers need Gymnasium's API."""
        env = self._make_bare()
        if self.wrappers and is_jax_env(env):
            env = _as_gymnasium(env)
        for wrapper in self.wrappers:
            if isinstance(wrapper, str):
                reference, args, keywords = _parse_wrapper(wrapper)
                env = _call(import_object(reference), wrapper, env, *args, **keywords)
            else:
                env = wrapper(env)
            if not isinstance(env, gymnasium.Env | VectorEnv):
                raise UsageError(f"The wrapper {wrapper} gave {env!r}. Return the wrapped env.")
        if not self.reward_from:
            return env
        if isinstance(env, VectorEnv):
            raise UsageError(
                "reward_from needs single environments. Pass a function that makes one."
            )
        return (JaxRewardFrom if is_jax_env(env) else RewardFrom)(env, self.reward_from)

    def make_gymnasium(self, training_step: int | None = None, as_evaluated: bool = False) -> Any:
        env = self.make()
        return _as_gymnasium(env, training_step, as_evaluated) if is_jax_env(env) else env

    def _make_bare(self) -> Any:
        if isinstance(self.env, str):
            return self._make_by_id()
        if isinstance(self.env, VectorEnv) or is_jax_env(self.env):
            if self.args:
                raise UsageError("env_args cannot change an environment that is already made.")
            return self.env
        env = _call(self.env, self.name, **self.args)
        if any(base.__module__ == "gym.core" for base in type(env).__mro__):
            raise UsageError(f"{self.name} is written for gym. Port it to gymnasium.Env.")
        if not (isinstance(env, gymnasium.Env | VectorEnv) or is_jax_env(env)):
            raise UsageError(
                f"{self.name} returned {env!r}. Return a gymnasium.Env, a VectorEnv, or a JAX "
                "environment, with observation_space, action_space, reset and step."
            )
        return env

    def _make_by_id(self) -> Any:
        if self.env in NATIVE_ENVS:
            target, limit = NATIVE_ENVS[self.env]
            return native.build(target, **{"max_episode_steps": limit, **self.args})
        if self.env.startswith(from_gymnax.PREFIX):
            return _call(from_gymnax.Gymnax, self.env, self.env, **self.args)
        module, _, name = self.env.rpartition(":")
        if module == _ROBOTICS:
            import_extra(module, "robotics", self.env)
        elif module:
            import_module(module)
        if is_game := atari.is_game(self.env):
            atari.register()
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                # Canter makes its own checks, once, with remedies.
                args = {"disable_env_checker": True, **self.args}
                return _call(atari.make_game if is_game else gymnasium.make, self.env, name, **args)
        except gymnasium.error.DependencyNotInstalled as error:
            extra = next((extra for extra in _EXTRAS if extra in str(error).lower()), None)
            remedy = install_hint(extra) if extra else error
            raise UsageError(f"{self.env} needs a package. {remedy}") from None
        except gymnasium.error.Error as error:
            if name in gymnasium.registry:
                raise
            raise UsageError(_unknown_id(name, module, error)) from None


def _unknown_id(name: str, module: str, error: Exception) -> str:
    if isinstance(error, gymnasium.error.DeprecatedEnv):
        return str(error)
    with contextlib.suppress(UsageError):
        atari.register()
    stem = name.rpartition("/")[2].partition("-")[0].lower().removesuffix("noframeskip")
    games = [game for game in gymnasium.registry if atari.is_game(game)]
    if name.startswith("Adroit") and not module:
        return f"There is no environment {name!r}. Did you mean {_ROBOTICS}:{name}?"
    if "minatar" in name.lower():
        game = name.rpartition("/")[2].partition("-")[0]
        return f"There is no environment {name!r}. Did you mean {from_gymnax.PREFIX}{game}-MinAtar?"
    meant = next((game for game in games if game.lower() == f"ale/{stem}-v5"), name)
    others = [k for k, spec in gymnasium.registry.items() if "ale_py" not in str(spec.entry_point)]
    hint = suggest(meant, games if atari.is_game(meant) else others)
    if not hint.startswith("Did"):
        hint = (
            f"Importing {module} must register it, with gymnasium.register."
            if module
            else f"If a module registers it, write my_module:{name}."
        )
    return f"There is no environment {name!r}. {hint}"


def _as_gymnasium(env: Any, *options: Any) -> Any:
    from canter.envs.as_gymnasium import as_gymnasium  # Workers of other kinds need no JAX.

    return as_gymnasium(env, *options)
