"""Fine-tuning: a new run that starts from what another has learned."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from canter import storage
from canter.agents.algorithm import Algorithm
from canter.agents.registry import name_of
from canter.errors import UsageError
from canter.nets.preprocessing import IGNORED
from canter.nets.settings import NetworkSettings
from canter.policy import files
from canter.policy.policy import KIND, Policy
from canter.settings import flag, show
from canter.spaces import EnvSpec
from canter.training import directory
from canter.training.config import POLICY_FROM_PYTHON, Config, read_toml
from canter.training.learned import learned_names, read_learned

_UNSEEN_IN_SHAPES = ("activation", "image_layout")


class _Source(NamedTuple):
    header: dict[str, Any]
    actor: dict[str, np.ndarray]
    folder: Path | None = None  # A seed's, whose checkpoint has the rest of the agent.


def _seed_folders(run: Path) -> dict[int, Path]:
    directory.check_is_run(run)
    found = {
        int(path.parent.name[5:]): path.parent
        for path in run.glob(f"seed-[0-9]*/{directory.POLICY}")
    }
    if not found:
        raise UsageError(
            f"{run} has no policy to start from yet. Continue with: canter resume {run}"
        )
    return dict(sorted(found.items()))


def _source(init: Any, seed: int = 0, place: int = 0) -> _Source:
    """Of a run, the seed with the same number, or else the one at this `place` in turn."""
    if isinstance(init, Policy):
        header = files.header_of(init.agent) | {"origin": init.origin}
        return _Source(header, storage.to_arrays(init.actor))
    if init == POLICY_FROM_PYTHON:
        raise UsageError("init was a policy in Python, which a file cannot hold. Pass it again.")
    if not isinstance(init, str | PathLike):
        raise UsageError(f"init (--init) takes a run, a policy or the path of one, not {init!r}.")
    path, folder = Path(init).expanduser(), None
    if path.is_dir():
        folders = _seed_folders(path)
        folder = folders.get(seed) or list(folders.values())[place % len(folders)]
        path = folder / directory.POLICY
    elif not path.exists():
        raise UsageError(f"init (--init) names {path}, and there is no such run or policy file.")
    return _Source(*storage.read(path, KIND, files.FORMAT_VERSION), folder)


def inherited_settings(init: Any, kind: type[Algorithm]) -> dict[str, Any]:
    """Another algorithm passes on only the settings of its network."""
    header, _, folder = _source(init)
    settings = {k: x for k, x in header["settings"].items() if k in kind.fields()}
    if header["algorithm"] == name_of(kind):
        settings = kind.carried_over(settings)
    else:
        settings = {k: x for k, x in settings.items() if k in NetworkSettings.fields()}
    if settings.get("encoder") and not isinstance(init, Policy):
        trusted = read_toml(folder.parent / directory.CONFIG) if folder else {}
        # Without its module, a name from a policy file cannot cause an import.
        settings["encoder"] = trusted.get("encoder", str(settings["encoder"]).rpartition(":")[2])
    return settings | {"observation_keys": header["origin"].get("observation_keys", ())}


class WarmStart:
    """Made before anything is written, so that a source which does not fit costs nothing."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self._init, self._name, self._first = (
            config.init or config.run.init,
            config.run.init,
            config.run.seed,
        )
        header, arrays, self._folder = _source(self._init, self._first)
        if reason := EnvSpec.from_json(header["spec"]).difference(spec):
            raise UsageError(
                f"{self._name} does not fit {config.source}: {reason}. Fine-tuning needs the same "
                "spaces. Leave out --init to start afresh."
            )
        for name in _UNSEEN_IN_SHAPES:
            if (old := header["settings"].get(name)) != getattr(config.algorithm, name, old):
                raise UsageError(
                    f"{self._name} was trained with {flag(name)} {show(old)}. Keep that."
                )
        self._in_actor: dict[str, str] = {}  # From the name in the state to that in the actor.
        agent, shapes = config.algorithm.build(spec), {}

        def survey() -> None:
            """A target network begins as the very same arrays, so it is found too."""
            state = agent.init(jax.random.key(0))
            actor = {
                storage.leaf_name(p): x for p, x in jax.tree.leaves_with_path(agent.actor(state))
            }
            shapes.update({name: np.shape(x) for name, x in actor.items()})
            names = {id(x): name for name, x in actor.items()}
            for path, leaf in jax.tree.leaves_with_path(state):
                if id(leaf) in names:
                    self._in_actor[storage.leaf_name(path)] = names[id(leaf)]

        jax.eval_shape(survey)
        self._check(shapes, {name: x.shape for name, x in arrays.items()}, header["algorithm"])

    def _check(self, wanted: Mapping[str, Any], found: Mapping[str, Any], algorithm: str) -> None:
        if name := next((k for k in {**wanted, **found} if wanted.get(k) != found.get(k)), None):
            there, here = (shapes.get(name, "absent") for shapes in (found, wanted))
            raise UsageError(
                f"{self._name}, from {algorithm}, has another network: {name} is {there} there, "
                f"and {here} here. Use the same algorithm, and leave out the preset and the "
                "settings that shape the network, which come with --init."
            )

    def __call__(self, state: Any, seed: int) -> Any:
        _, actor, folder = _source(self._init, seed, seed - self._first)
        taken = read_learned(folder, learned_names(state)) if folder else {}
        taken = {name: actor[own] for name, own in self._in_actor.items()} | taken

        def leaf(path: Any, new: Any) -> Any:
            old = taken.get(storage.leaf_name(path), new)
            if old.shape != new.shape:
                return new
            if storage.leaf_name(path).endswith(".variance"):  # This run may see it vary.
                return np.where(old == IGNORED, np.where(new > 0, new, np.float32(1)), old)
            return old

        return jax.tree.map_with_path(leaf, state)

    def __str__(self) -> str:
        return (
            f"{self._name}: {'all networks and statistics' if self._folder else 'the policy alone'}"
        )
