import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from canter.rl.minibatches import shuffled_splits
from canter.rl.moments import Moments, explained_variance, standardize


def test_standardize_uses_the_sample_deviation_of_real_rows():
    found = standardize(np.float32([1, 2, 3, 99]), np.float32([1, 1, 1, 0]))
    assert found[:3] == approx([-0.99999, 0, 0.99999], abs=2e-7)
    assert standardize(np.float32([7]), np.float32([1])) == 7


def test_explained_variance():
    targets, ones = np.float32([1, 2, 3]), np.ones(3, np.float32)
    assert explained_variance(targets / 2, targets, ones) == approx(0.75)
    assert explained_variance(targets, ones, ones) == 0


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1e4]), st.sampled_from([1e-8, 1, 1e8]))
def test_running_moments_equal_those_of_all_real_rows(seed, centre, scale):
    rng = np.random.default_rng(seed)
    values = np.float32(scale * rng.normal(centre, 1, (4, 20, 2)))
    real = rng.random((4, 20)) < 0.7
    moments = Moments.empty((2,))
    for batch, weights in zip(values, real, strict=True):
        moments = moments.update(batch, weights)
    kept = np.float64(values[real])
    assert moments.samples == len(kept)
    assert np.asarray(moments.mean) == approx(kept.mean(0), abs=3e-3 * scale)
    assert np.asarray(moments.deviation) == approx(kept.std(0), rel=1e-2)


def test_a_constant_normalises_to_zero_and_a_surprise_to_the_clip():
    moments = Moments.empty().update(np.full(9, 0.1, np.float32), np.ones(9))
    assert moments.normalize(np.float32([0.1, 5])).tolist() == [0, 10]


def test_each_epoch_holds_every_row_once_in_another_split():
    epochs = np.reshape(shuffled_splits(jax.random.key(0), 60, 4, 3), (3, 4, 15))
    assert (np.sort(epochs.reshape(3, 60)) == np.arange(60)).all()
    assert len({frozenset(part) for part in epochs.reshape(12, 15).tolist()}) == 12
