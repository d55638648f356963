import jax.numpy as jnp
import pytest

from canter.devices import Lanes
from canter.rl.gradients import mean_of_pieces
from canter.rl.moments import weighted_mean


@pytest.mark.parametrize("cut", [(1, 1), (2, 1), (1, 3), (2, 3)])
def test_pieces_count_by_their_real_rows(cut):
    values, real = jnp.arange(12.0), jnp.array([0.0, 0, 1, 0, 1, 1, 1, 1, 0, 1, 1, 1])

    def mean(indices):
        return {"x": weighted_mean(values[indices], real[indices])}, real[indices].sum()

    found = mean_of_pieces(mean, jnp.arange(12).reshape(*cut, -1), Lanes().side_by_side)
    assert found == {"x": pytest.approx(54 / 8)}
