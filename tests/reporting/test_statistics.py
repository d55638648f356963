import numpy as np
import pytest
import scipy.stats
from rliable import library, metrics

from canter.reporting import statistics

RNG = np.random.default_rng(0)
FIRST, SECOND = (
    RNG.gamma(2, size=(seeds, 4)).round(1) + np.array([0, 1, 5, 2]) for seeds in (10, 7)
)
THEIRS = {
    "iqm": metrics.aggregate_iqm,
    "median": metrics.aggregate_median,
    "mean": metrics.aggregate_mean,
}


def close(found, value, bounds):
    """Two bootstraps draw other samples, so their bounds agree only so far."""
    assert found.value == pytest.approx(np.squeeze(value))
    assert found[1:] == pytest.approx(bounds.ravel(), abs=0.1 * np.ptp(bounds))


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


@pytest.mark.parametrize("name", THEIRS)
def test_aggregates_and_their_intervals_are_rliables(name):
    value, bounds = library.get_interval_estimates({"a": FIRST}, THEIRS[name], reps=2000)
    close(statistics.estimate(FIRST, statistics.AGGREGATES[name]), value["a"], bounds["a"])


def test_the_probability_of_improvement_is_rliables():
    pair = {"a": (FIRST, SECOND)}
    value, bounds = library.get_interval_estimates(
        pair, metrics.probability_of_improvement, reps=600
    )
    close(statistics.improvement(FIRST, SECOND), value["a"], bounds["a"])


def test_profiles_are_rliables():
    levels = np.array([1.0, 2.5, 6.0])
    shares, bounds = library.create_performance_profile({"a": FIRST}, levels, reps=2000)
    found = statistics.profile(FIRST, levels)
    assert found[0] == pytest.approx(shares["a"]) and found[1] == pytest.approx(
        bounds["a"], abs=0.03
    )


def test_on_one_task_the_median_is_of_the_seeds():
    assert statistics.median(np.array([[1], [2], [9]])) == 2


def test_a_band_is_students_over_the_seeds_that_are_there():
    lines = np.array([[1, 1], [2, 3], [6, np.nan]])
    centre, reach = statistics.band(lines)
    assert centre.tolist() == [3, 2] and np.isnan(reach[1])
    assert 3 + reach[0] == pytest.approx(
        scipy.stats.ttest_1samp(lines[:, 0], 0).confidence_interval().high
    )
