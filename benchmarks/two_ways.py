"""Draws AQuaDem's candidates beside plain cloning: python benchmarks/two_ways.py

The task is after section 3.2 of Dadashi et al. (2022). It rewrites docs/candidates.png.
"""

import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
from pages import DOCS

import canter

STRIDE = 0.1


class Square(gymnasium.Env):
    """From the lower left corner to the upper right one."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(0, 0.3, 2), 0
        return np.float32(self.place), {}

    def step(self, action: Any) -> Any:
        self.place, self.time = np.clip(self.place + STRIDE * action, 0, 1), self.time + 1
        arrived = bool(self.place.min() > 0.9)
        return np.float32(self.place), float(arrived), arrived, self.time == 50, {}


def main() -> None:
    rng = np.random.default_rng(0)

    def right_or_up(place: np.ndarray) -> np.ndarray:
        return np.eye(2)[rng.choice(np.flatnonzero(place <= 0.9))]

    with tempfile.TemporaryDirectory() as folder:
        canter.record(right_or_up, demos := Path(folder, "demos.npz"), env=Square, episodes=200)
        walks = dict(np.load(demos))
        clone = canter.train("bc", Square, demos=demos, out=Path(folder, "bc")).policy()
        settings = {"num_candidates": 3, "candidate_temperature": 0.01, "steps": 1000}
        chooser = canter.train("aquadem", Square, demos=demos, out=Path(folder, "a"), **settings)
        propose = chooser.policy().candidates

    figure, panels = plt.subplots(1, 3, figsize=(11, 3.9), layout="constrained")
    for steps in np.split(walks["observations"], np.flatnonzero(walks["terminals"]) + 1)[:25]:
        panels[0].plot(*steps.T, alpha=0.6)
    places = np.stack(np.meshgrid(*[np.linspace(0.1, 0.95, 7)] * 2), -1).reshape(-1, 2)
    style = {"angles": "xy", "scale_units": "xy", "scale": 11, "width": 0.007}
    panels[1].quiver(*places.T, *np.transpose([clone.act(x)[0] for x in places]), **style)
    for k, arrows in enumerate(np.transpose(list(map(propose, places)), (1, 2, 0))):
        panels[2].quiver(*places.T, *arrows, color=f"C{k}", alpha=0.8, **style)
    titles = "Demonstrations: right or up, at random", "bc: the mean", "aquadem: three candidates"
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xlim=(0, 1.07), ylim=(0, 1.07), aspect="equal", xticks=[], yticks=[])
    figure.savefig(DOCS / "candidates.png", dpi=85)


if __name__ == "__main__":
    main()
