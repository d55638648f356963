"""Settings of the shared network parts, and how each observation entry is read."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from canter.errors import UsageError
from canter.imports import import_object
from canter.settings import Code, Settings, setting

if TYPE_CHECKING:
    from canter.spaces import Entry, EnvSpec

type Activation = Literal["tanh", "relu", "elu", "silu"]

IMAGE_SIDE = 36  # The smallest that the Nature network's strides allow.
GRID_SIDE = 3


@dataclass(frozen=True)
class Picture:
    """How an entry is laid out, if it is a grid or an image."""

    height: int
    width: int
    channels: int
    channels_first: bool

    @property
    def is_image(self) -> bool:
        return min(self.height, self.width) >= IMAGE_SIDE

    def __str__(self) -> str:
        kind = "image" if self.is_image else "grid"
        order = "first" if self.channels_first else "last"
        return f"{self.height}x{self.width} {kind} with {self.channels} channels {order}"


@dataclass(frozen=True, kw_only=True)
class ObservationSettings(Settings):
    normalize_observations: bool = setting(
        True, "Standardise Box observations by running statistics, which the policy keeps."
    )
    image_layout: Literal["auto", "channels_first", "channels_last", "flat"] = setting(
        "auto", "Where the channels of grids and images lie. Flat reads them as plain vectors."
    )
    encoder: Code | None = setting(
        None, "Your own Equinox module from an observation to features. Auto: Canter's."
    )

    def sees_one_picture(self, spec: EnvSpec) -> bool:
        return len(spec.observations) == 1 and self.picture(spec.observations[0]) is not None

    def sees_an_image(self, spec: EnvSpec) -> bool:
        return any((found := self.picture(entry)) and found.is_image for entry in spec.observations)

    def picture(self, entry: Entry) -> Picture | None:
        """The entry's layout, or None if it is read as a vector."""
        shape, layout = entry.space.shape, self.image_layout
        if layout == "flat" or entry.space.stored_dtype == "int32" or len(shape) not in (2, 3, 4):
            return None
        if len(shape) == 2:  # Small matrices are usually tables, such as a row per vehicle.
            picture = Picture(*shape, 1, channels_first=False)
            return picture if picture.is_image or layout != "auto" else None
        a, b, c = shape[-3:]
        frames = shape[0] if len(shape) == 4 else 1
        # The two equal sides, or else the two longer ones, are taken for the height and width.
        first = layout == "channels_first" or (layout == "auto" and a != b and (b == c or a < c))
        picture = Picture(b, c, frames * a, True) if first else Picture(a, b, frames * c, False)
        return (
            picture if layout != "auto" or min(picture.height, picture.width) >= GRID_SIDE else None
        )


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(ObservationSettings):
    hidden_sizes: tuple[int, ...] | None = setting(
        None,
        "Widths of the hidden layers. Auto: 64 64, or none after a lone grid or image.",
        at_least=1,
    )
    activation: Activation = setting(
        "tanh", "Activation of the hidden layers. Convolutions always use relu."
    )
    recurrent: bool = setting(False, "Add a GRU, for tasks that need memory.")
    memory_size: int = setting(64, "Units of the GRU.", at_least=1)
    grid_channels: tuple[int, ...] = setting(
        (16,), f"Channels of each convolution over a grid, under {IMAGE_SIDE} a side.", at_least=1
    )
    grid_kernel: int = setting(3, "Side of the kernels over a grid.", at_least=1)
    grid_features: int = setting(128, "Width of the layer after a grid's convolutions.", at_least=1)
    image_channels: tuple[int, ...] = setting(
        (32, 64, 64), "Channels of each convolution over an image, of up to three.", at_least=1
    )
    image_features: int = setting(
        512, "Width of the layer after an image's convolutions.", at_least=1
    )

    def describe_hidden(self) -> str:
        hidden = "x".join(map(str, self.hidden_sizes or ()))
        return f"{hidden} {self.activation}" if hidden else "linear"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= len(self.image_channels) <= 3:
            raise UsageError("image_channels (--image-channels) takes 1 to 3 numbers: 32 64 64.")


def load_encoder(value: Any) -> Code | None:
    """Imports it if it is text, so that has to come from the user and not from a policy file."""
    code: Code | None = ObservationSettings.fields()["encoder"].convert(value)
    if code is None or code.target is not None:
        return code
    if ":" not in code:
        raise UsageError(
            f"The encoder {str(code)!r} is your own code, which Canter cannot import by name. "
            "Give --encoder my_module:name or, in Python, pass it again as encoder=."
        )
    return Code.of(import_object(code), code)
