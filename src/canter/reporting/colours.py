"""Shows a grid or an image of any layout in colour."""

import numpy as np

from canter.nets.settings import Picture
from canter.spaces import Entry


def colours(entry: Entry, picture: Picture, values: np.ndarray, real: np.ndarray) -> np.ndarray:
    """A stack shows its newest frame. Channels that are not red, green and blue get a hue each."""
    x = values[:, -1] if values.ndim == 5 or (entry.stack_padding and values.ndim == 4) else values
    x = x[..., None] if x.ndim == 3 else np.moveaxis(x, 1, -1) if picture.channels_first else x
    low, high = min(float(real.min()), 0), float(real.max())
    x = np.clip((x.astype(np.float32) - low) / (high - low or 1), 0, 1)
    if (count := x.shape[-1]) == 3:
        return x
    hues = 2 * np.pi * (np.arange(count)[:, None] / count - np.arange(3) / 3)
    return np.clip(x @ (0.55 + 0.45 * np.cos(hues) if count > 1 else np.ones((1, 3))), 0, 1)
