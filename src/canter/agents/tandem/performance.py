"""The tandem effect as one number."""

import numpy as np
from numpy.typing import ArrayLike


def relative_performance(active: ArrayLike, passive: ArrayLike) -> np.ndarray:
    """The passive agent's returns as a share of the active one's, between 0 and 1.

    Both count from the lowest return that either has. Where the active agent is there itself,
    the passive one is no worse, and gets 1.
    """
    active, passive = np.asarray(active, float), np.asarray(passive, float)
    lowest = min(active.min(), passive.min())
    ones = np.ones_like(active)
    return np.divide(passive - lowest, active - lowest, out=ones, where=active > lowest).clip(0, 1)
