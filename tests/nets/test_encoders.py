import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from canter.envs.describe import describe
from canter.nets.convolution import Convolution, by_both, by_patches, by_primitive
from canter.nets.layers import Tower, orthogonal
from canter.nets.preprocessing import Preprocessor
from canter.nets.settings import NetworkSettings, Picture

KEY = jax.random.key(0)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3)])
def test_orthogonal_weights(shape):
    values = np.linalg.svd(np.asarray(orthogonal(KEY, *shape, 2.0)), compute_uv=False)
    np.testing.assert_allclose(values, 2, 1e-5)


@pytest.mark.parametrize("batch", [5, 50])
def test_a_tower_has_the_outputs_and_gradients_of_its_plain_layers(batch):
    tower = jax.tree.map(lambda x: x + 0.1, Tower([3, 16, 16, 2], "tanh", 1.0, KEY))

    def plain(tower, x):
        first, second, last = tower.layers
        return last(jax.numpy.tanh(second(jax.numpy.tanh(first(x)))))

    def outcome(call):
        score = jax.value_and_grad(lambda *args: (call(*args) ** 2).mean(), (0, 1))
        return jax.tree.leaves(jax.jit(score)(tower, jax.random.normal(KEY, (batch, 3))))

    for found, wanted in zip(outcome(Tower.__call__), outcome(plain), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(("kernel", "stride"), [(8, 4), (4, 2), (3, 1), (1, 1)])
def test_patches_compute_the_same_convolution_as_the_primitive(kernel, stride):
    layer, x = Convolution(3, 5, kernel, stride, KEY), jax.random.normal(KEY, (2, 21, 18, 3))

    def outcome(way):
        y, back = jax.vjp(lambda *args: way(kernel, stride, *args), x, layer.dense.weight)
        return y, *back(jax.numpy.sin(y))

    wanted = jax.jit(lambda: outcome(by_primitive))()
    for way in (by_patches, by_both):
        for found, right in zip(jax.jit(outcome, static_argnums=0)(way), wanted, strict=True):
            np.testing.assert_allclose(found, right, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "layout", "wanted"),
    [
        ((4, 84, 84), "auto", Picture(84, 84, 4, True)),
        ((84, 84, 4), "auto", Picture(84, 84, 4, False)),
        ((210, 160, 3), "auto", Picture(210, 160, 3, False)),
        ((3, 210, 160), "auto", Picture(210, 160, 3, True)),
        ((7, 7, 20), "auto", Picture(7, 7, 20, False)),
        ((84, 84), "auto", Picture(84, 84, 1, False)),
        ((4, 96, 96, 3), "auto", Picture(96, 96, 12, False)),
        ((5, 5), "auto", None),
        ((5, 5, 5), "channels_first", Picture(5, 5, 5, True)),
        ((84, 84, 4), "flat", None),
    ],
)
def test_layouts(shape, layout, wanted):
    entry = describe(Box(0, 255, shape, np.uint8), Discrete(2)).observations[0]
    assert NetworkSettings(image_layout=layout).picture(entry) == wanted


def test_pixels_are_divided_codes_are_standardised_and_choices_are_one_hot():
    spaces = Box(0, 255, (36, 36), np.uint8), Box(0, 255, (3, 3, 1), np.uint8)
    spec = describe(Tuple([*spaces, MultiDiscrete([2, 3])]), Discrete(2))
    codes = np.uint8([0, 10]).reshape(2, 1, 1, 1) * np.ones((2, 3, 3, 1), np.uint8)
    rows = np.full((2, 36, 36), 51, np.uint8), codes, np.int32([[1, 0], [0, 2]])
    image, grid, choices = Preprocessor(spec, NetworkSettings()).update(rows, np.ones(2))(rows)
    np.testing.assert_allclose(image, 0.2, 1e-6)
    np.testing.assert_allclose(grid[:, 0, 0, 0], [-1, 1], 1e-5)
    assert choices.tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]
