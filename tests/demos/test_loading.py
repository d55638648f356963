import io
import json
import zipfile
from pathlib import Path

import h5py
import jax
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter.demos import table
from canter.demos.loading import fingerprint, load_demos
from canter.demos.settings import Needs
from canter.envs.describe import describe

SPACES = Box(-np.inf, np.inf, (2,)), Box(10, 20, (1,))
SPEC = describe(*SPACES)
ALL, PAIRS = Needs(transitions=True, rewards=True), Needs(transitions=False, rewards=False)


def episodes(lengths=(3, 2, 4), terminated=(False, True, False)):
    """Step t of episode k observes (k, t), takes the action 11 + t and earns 10 k + t."""
    return [
        {
            "observations": np.float32([(k, t) for t in range(n + 1)]),
            "actions": np.float32([[11 + t] for t in range(n)]),
            "rewards": np.float32([10 * k + t for t in range(n)]),
            "terminations": (np.arange(n) == n - 1) & ended,
            "truncations": (np.arange(n) == n - 1) & (not ended),
        }
        for k, (n, ended) in enumerate(zip(lengths, terminated, strict=True))
    ]


def arrays(played=None, without=(), **changes):
    played = played or episodes()
    fields = {
        "observations": [x["observations"][:-1] for x in played],
        "next_observations": [x["observations"][1:] for x in played],
        **{name: [x[name] for x in played] for name in ("actions", "rewards")},
        "terminals": [x["terminations"] for x in played],
        "timeouts": [x["truncations"] for x in played],
    }
    whole = {name: np.concatenate(parts) for name, parts in fields.items() if name not in without}
    return whole | {name: change(whole[name]) for name, change in changes.items()}


def load(columns, needs=ALL, spec=SPEC, **options):
    np.savez("demos.npz", **columns)
    return load_demos("demos.npz", spec, needs, **options)


def transitions(demos):
    """Each is the observation, the action, the reward, the next observation and the ending."""
    here, there = demos.read(demos.steps), demos.read(demos.steps + 1)
    action = SPEC.env_action(np.asarray(demos.action[demos.steps]))[:, 0].round(4)
    parts = here.observation[0], action, there.reward, there.observation[0], there.terminal
    return list(zip(*(np.asarray(x).tolist() for x in parts), strict=True))


def test_episodes_become_rows():
    demos = load_demos(episodes((2, 1), (False, True)), SPEC, ALL)
    assert transitions(demos) == [
        ([0, 0], 11, 0, [0, 1], False),
        ([0, 1], 12, 1, [0, 2], False),
        ([1, 0], 11, 10, [1, 1], True),
    ]
    assert demos.rows.first.tolist() == [True, False, False, True, False]


@pytest.mark.parametrize(
    "columns",
    [
        arrays(),
        {name: np.float64(x) for name, x in arrays().items()},
        {name: np.asfortranarray(x.astype(">f8")) for name, x in arrays().items()},
        arrays(rewards=lambda x: x[:, None], terminals=lambda x: np.int64(x)[:, None]),
        arrays(actions=np.ravel),
        arrays(without=["timeouts"]),
        arrays() | {"infos/note": np.array(["a"]), "metadata/policy": np.array([{}])},
    ],
)
@pytest.mark.parametrize("kind", ["npz", "compressed", "hdf5"])
def test_files_as_people_save_them_give_the_same_rows(columns, kind):
    if kind == "hdf5":
        with h5py.File(path := "my demos.H5", "w") as file:
            file.update({name: x for name, x in columns.items() if x.dtype.kind in "biuf"})
    else:
        (np.savez if kind == "npz" else np.savez_compressed)(path := "demos.npz", **columns)
    assert fingerprint(load_demos(path, SPEC, ALL)) == fingerprint(
        load_demos(episodes(), SPEC, ALL)
    )


@given(st.lists(st.tuples(st.integers(2, 5), st.booleans()), min_size=1, max_size=5), st.booleans())
@pytest.mark.slow
def test_no_transition_joins_two_episodes(shapes, with_next):
    played = episodes(*zip(*shapes, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "CHUNK_NUMBERS", 6)
        found = transitions(load(arrays(played, without=["next_observations"] * (not with_next))))
    assert len(found) == sum(n - (not (ended or with_next)) for n, ended in shapes)
    for (k, t), action, reward, after, terminal in found:
        assert (action, reward, terminal) == (11 + t, 10 * k + t, (t + 1, True) == shapes[int(k)])
        assert terminal or after == [k, t + 1]


def test_without_timeouts_or_successors_episodes_end_at_the_time_limit():
    columns = arrays(episodes((3, 2, 3, 1), (0, 1, 0, 0)), ["timeouts", "next_observations"])
    found = transitions(load(columns, episode_limit=3))
    assert [step[0] for step in found] == [[0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1]]


def test_shuffled_transitions_keep_their_successors():
    order = np.random.default_rng(0).permutation(9)
    shuffled = load({name: x[order] for name, x in arrays().items()})
    assert sorted(transitions(shuffled)) == transitions(load(arrays()))


def test_only_what_is_needed_has_to_be_there():
    bare = arrays(without=["rewards", "terminals", "timeouts", "next_observations"])
    assert len(load(bare, PAIRS).steps) == 9
    with pytest.raises(canter.UsageError, match=r"no array 'rewards'.*actions, observations"):
        load(bare)


def test_actions_a_little_out_of_bounds_are_clipped():
    demos = load(arrays(actions=lambda x: np.where(x == 14, 21, x)))
    assert max(step[1] for step in transitions(demos)) == 20


def test_a_threshold_makes_rewards_sparse():
    assert [x[2] for x in transitions(load(arrays(), threshold=20))] == [0] * 6 + [1] * 3


def spoil(row, value):
    return lambda x: np.where(np.arange(len(x)).reshape(-1, *(1,) * (x.ndim - 1)) == row, value, x)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            arrays(observations=spoil(6, np.nan)),
            r"episode 2, step 1 \(row 6\), observations is NaN",
        ),
        (arrays(observations=spoil(5, np.float64(1e300))), "episode 2, step 0.*observations is"),
        (arrays(next_observations=spoil(2, np.inf)), "episode 0, step 2.*next_observations is"),
        (arrays(actions=spoil(3, np.nan)), "episode 1, step 0.*actions is NaN"),
        (arrays(actions=spoil(4, 500)), "episode 1, step 1.*actions is outside Box"),
        (arrays(actions=lambda x: x - 12), "100% of the numbers in actions.*own units"),
        (arrays(rewards=spoil(8, np.nan)), "episode 2, step 3.*rewards is NaN"),
        (arrays(terminals=spoil(1, 2)), "row 1, terminals is neither 0 nor 1"),
        (arrays(observations=lambda x: x[:, :1]), r"observations has rows of shape \(1,\)"),
        (arrays(rewards=lambda x: x[1:]), "rewards has 8 rows, and should have 9"),
        (arrays(actions=lambda x: x[:0]), "actions is empty"),
        (arrays(without=["terminals"]), "no array 'terminals'"),
        (arrays() | {"metadata/canter_format_version": [2]}, "format version 2"),
    ],
)
def test_a_fault_in_a_file_is_named(columns, message):
    with pytest.raises(canter.UsageError, match=f"demos.npz: .*{message}"):
        load(columns)


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("observations", lambda x: x[:-1], "observations has 2 rows for 2 actions"),
        ("observations", lambda x: np.tile(x, 2), "observations has rows of shape"),
        ("observations", lambda x: [[1], [1, 2], [3]], "observations is missing or uneven"),
        ("actions", spoil(1, np.nan), "step 1, actions is NaN"),
        ("rewards", lambda x: None, "rewards is missing"),
        ("terminations", np.ones_like, "terminations is set at step 0"),
    ],
)
def test_a_fault_in_an_episode_is_named(field, change, message):
    played = episodes()
    played[1][field] = change(played[1][field])
    with pytest.raises(canter.UsageError, match=f"in episode 1, {message}"):
        load_demos(played, SPEC, ALL)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_nothing_is_unpickled():
    with pytest.raises(canter.UsageError, match="never unpickles"):
        load(arrays(rewards=lambda x: np.array([Trap()] * 9)))
    assert not Path("ran").exists()


def test_a_file_too_large_is_refused_from_its_header():
    with zipfile.ZipFile("huge.npz", "w") as archive:
        for name, width in (("observations", 2), ("actions", 1)):
            facts = {"descr": "<f4", "fortran_order": False, "shape": (10**12, width)}
            np.lib.format.write_array_header_1_0(header := io.BytesIO(), facts)
            archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(canter.UsageError, match=r"1,000,000,000,000 rows need [\d,.]+ GB"):
        load_demos("huge.npz", SPEC, ALL)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cut.npz", "cut short"),
        ("cut.hdf5", "cut short"),
        ("cut.pkl", "does not read .pkl"),
        ("none.npz", "no such file"),
        ("D4RL/door/human-v2", "minari download D4RL/door/human-v2"),
    ],
)
def test_what_cannot_be_read_is_named(name, message, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", ".")
    load(arrays())
    for suffix in ("npz", "hdf5", "pkl"):
        Path(f"cut.{suffix}").write_bytes(Path("demos.npz").read_bytes()[:500])
    with pytest.raises(canter.UsageError, match=message):
        load_demos(name, SPEC, ALL)


@pytest.mark.filterwarnings("ignore:.*None")
def test_minari_datasets_open_by_id_or_folder_and_import_nothing(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
    buffers = [minari.data_collector.EpisodeBuffer(**x) for x in episodes()]
    spaces = {"observation_space": SPACES[0], "action_space": SPACES[1]}
    dataset = minari.create_dataset_from_buffers("mine/toy-v0", buffers, **spaces)
    names = [
        "mine/toy-v0",
        *(f"sets/mine/toy-v0{x}" for x in ("", "/data", "/data/main_data.hdf5")),
    ]
    found = {fingerprint(load_demos(x, SPEC, ALL)) for x in (*names, dataset, episodes())}
    assert len(found) == 1

    Path("trap.py").write_text("open('ran', 'w')")
    facts = json.loads((file := Path("sets/mine/toy-v0/data/metadata.json")).read_text())
    facts["env_spec"] = json.dumps({"id": "Trap-v0", "entry_point": "trap:Env"})
    file.write_text(json.dumps(facts))
    assert fingerprint(load_demos("mine/toy-v0", SPEC, ALL)) in found
    file.write_text(json.dumps({k: x for k, x in facts.items() if k != "action_space"}))
    with pytest.raises(canter.UsageError, match="never causes an import"):
        load_demos("mine/toy-v0", SPEC, ALL)
    assert not Path("ran").exists()


def test_spaces_keep_their_starts_and_a_dict_may_come_as_a_list():
    seen = Dict(place=Discrete(2, start=10), rest=Tuple([MultiBinary(2)]))
    spec = describe(seen, MultiDiscrete([3, 2], start=[-1, 5]))
    listed = [{"place": 10 + t % 2, "rest": ([t % 2, 1],)} for t in range(3)]
    stacked = {"place": np.array([10, 11, 10]), "rest": (np.array([[0, 1], [1, 1], [0, 1]]),)}
    for observations in (listed, stacked):
        episode = {"observations": observations, "actions": [[-1, 6], [1.0, 5]]}
        demos = load_demos([episode], spec, PAIRS)
        rows = jax.tree.map(lambda x: x.tolist(), demos.read(demos.steps).observation)
        assert (rows, demos.action[:2].tolist()) == (([0, 1], [[0, 1], [1, 1]]), [[0, 1], [2, 0]])
    for wrong in (2, 0.5):
        with pytest.raises(canter.UsageError, match="step 1, actions is outside MultiDiscrete"):
            load_demos([episode | {"actions": [[0, 5], [wrong, 5]]}], spec, PAIRS)
