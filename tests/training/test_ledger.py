import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from canter.training.ledger import Ledger
from canter.training.loop import FIRST, LAST, Trace

TICKS, COUNT = 24, 3


@given(st.integers(0, 2**32 - 1), st.floats(0.05, 1), st.sets(st.integers(1, TICKS - 1)))
def test_episodes_are_the_same_wherever_chunks_end(seed, chance, cuts):
    rng = np.random.default_rng(seed)
    rewards, flags = np.zeros((TICKS, COUNT), np.float32), np.zeros((TICKS, COUNT), np.uint8)
    wanted, totals, step = [], {}, 0
    for t, i in np.ndindex(TICKS, COUNT):
        if i not in totals:
            flags[t, i], totals[i] = FIRST, (0.0, 0)
            continue
        rewards[t, i], step = rng.normal(), step + 1
        totals[i] = totals[i][0] + float(rewards[t, i]), totals[i][1] + 1
        if rng.random() < chance:
            flags[t, i] = LAST
            wanted.append((step, *totals.pop(i)))

    ledger, found = Ledger.empty(COUNT), []
    for part in np.split(np.arange(TICKS), sorted(cuts)):
        metrics = np.float32([[[tick], [1]] for tick in part])
        trace = Trace(len(part), rewards[part, None], flags[part, None], metrics, {"tick": None})
        found += zip(*ledger.add(trace)[:3], strict=True)
        ledger = Ledger(**ledger.to_json())
    assert found == wanted
    row = ledger.close_interval()
    assert (row["step"], row["episodes"], row["tick"]) == (step, len(wanted), (TICKS - 1) / 2)
