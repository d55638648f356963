"""Files that hold one part of an agent, such as its policy, with all that it needs to work."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import jax

from canter import devices, storage
from canter.agents.algorithm import Algorithm
from canter.agents.protocol import Agent
from canter.agents.registry import find_algorithm, name_of
from canter.errors import UsageError
from canter.nets.settings import load_encoder
from canter.settings import reject_unknown
from canter.spaces import EnvSpec

FORMAT_VERSION = 1


class OwnCode(NamedTuple):
    """What the user supplies again, because a file only holds its name."""

    agent: str | type[Algorithm] | None = None
    encoder: Any = None


def header_of(agent: Agent) -> dict[str, Any]:
    return {
        "algorithm": name_of(type(agent.settings)),
        "settings": agent.settings.values(),
        "spec": agent.spec.to_json(),
    }


def write_part(path: str | PathLike[str], kind: str, agent: Agent, part: Any, **facts: Any) -> None:
    data = storage.encode(kind, FORMAT_VERSION, header_of(agent) | facts, storage.to_arrays(part))
    place = Path(path).expanduser()
    place.parent.mkdir(parents=True, exist_ok=True)
    storage.write_whole(place, data)


def read_part(
    path: Path,
    kind: str,
    own: OwnCode,
    pick: Callable[[Agent, Any, Mapping[str, Any]], Any],
) -> tuple[Agent, Any, dict[str, Any]]:
    """The agent, its part and the header. `pick(agent, state, header)` finds the part.

    It imports nothing that the file names.
    """
    devices.start()
    header, arrays = storage.read(path, kind, FORMAT_VERSION)
    if own.agent is None and ":" in str(header.get("algorithm")):
        raise UsageError(
            f"{path} was made by the agent {header['algorithm']!r}, and a {kind} file never causes "
            "an import. If you trust that code, name it with --agent (agent= in Python)."
        )
    maker = str(header.get("algorithm"))
    cls = own.agent if own.agent and ":" in maker else maker
    cls = find_algorithm(cls) if isinstance(cls, str) else cls
    settings = header.get("settings")
    if isinstance(settings, dict) and (named := settings.get("encoder")) is not None:
        if own.encoder is None:
            raise UsageError(
                f"{path} was made with the encoder {named!r}, and a {kind} file never causes an "
                "import. If you trust that code, name it with --encoder (encoder= in Python)."
            )
        settings["encoder"] = load_encoder(own.encoder)
    try:
        reject_unknown(header["settings"], cls.fields(), name_of(cls))
        agent = cls(**header["settings"]).build(EnvSpec.from_json(header["spec"]))
        like = jax.eval_shape(lambda: pick(agent, agent.init(jax.random.key(0)), header))
        header["origin"] = {"env": "", "step": 0, **header["origin"]}
    except (LookupError, TypeError, ValueError) as error:
        if own.encoder is not None and isinstance(error, UsageError):
            raise
        raise UsageError(
            f"The header of {path} is damaged ({error}). Copy the file again from its run."
        ) from None
    return agent, storage.from_arrays(like, arrays, path), header
