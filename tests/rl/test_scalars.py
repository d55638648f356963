import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis.strategies import floats

from canter.rl.scalars import Normal, TwoHot, symexp, symlog

BINS = TwoHot()
encode, mean = jax.jit(BINS.encode), jax.jit(BINS.mean)


def test_a_target_is_split_between_its_neighbours():
    shares = np.array(encode(jnp.float32(1)))
    assert np.flatnonzero(shares).tolist() == [131, 132]
    assert shares[131:133] == pytest.approx([0.617329, 0.382671], abs=1e-6)
    assert BINS.bins[131:133] == pytest.approx([0.877463, 1.197678], abs=1e-6)


def test_zero_logits_predict_exactly_zero():
    assert mean(jnp.zeros(255)) == 0
    assert BINS.loss(jnp.zeros(255), jnp.float32(1)) == pytest.approx(5.541264)


@given(floats(-1e12, 1e12))
def test_shares_give_back_the_target_up_to_the_ends(target):
    shares = encode(jnp.float32(target))
    assert shares.sum() == pytest.approx(1, abs=1e-5)
    held = np.clip(target, -np.expm1(20), np.expm1(20))
    assert mean(jnp.log(shares)) == pytest.approx(held, rel=1e-4, abs=1e-6)
    assert symexp(symlog(jnp.float32(target))) == pytest.approx(target, rel=1e-5, abs=1e-30)


def test_a_learned_deviation_has_a_floor():
    assert Normal().loss(jnp.array([1.0]), jnp.float32(3)) == pytest.approx(2.918939)
    tightest = Normal(0.1).loss(jnp.array([1.0, -1e4]), jnp.float32(1.2))
    assert tightest == pytest.approx(2.918939 + np.log(0.1), abs=1e-5)
