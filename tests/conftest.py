import gc
import os
import tempfile

import hypothesis
import pytest

# Also for child processes: a compilation cache of the tests' own, and no implicit broadcasting.
_cache = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = os.environ.setdefault("CANTER_TEST_CACHE", _cache.name)
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
_root = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120
os.environ["PYTHONPATH"] = os.pathsep.join(f"{_root}/{name}" for name in ("tests", "examples"))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every command would compile Canter anew.
gc.set_threshold(50_000, 50)  # Traced programs pile up, and the default walks them too often.

hypothesis.settings.register_profile(
    "quick", max_examples=30, derandomize=True, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
