"""Real Ray clusters, on loopback."""

import contextlib
import ipaddress
import signal
import time
from pathlib import Path

import psutil
import pytest
import tomli_w
from helpers import COMMAND, POLE, TINY, results, tiny, wait_for

from canter.sweeping.cluster import on_loopback

pytestmark = pytest.mark.slow

RATES = [0.001, 0.002, 0.003]
# While the file `gate` exists, a worker stops mid-trial and says so.
MODULE = """
import os, time, pathlib, gymnasium, sibling
from gymnasium.envs.classic_control import CartPoleEnv

class Gated(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        while self.steps == sibling.MIDWAY and pathlib.Path("gate").exists():
            pathlib.Path(f"waiting-{os.getpid()}").touch()
            time.sleep(0.05)
        return super().step(action)

gymnasium.register("Gated-v1", entry_point=Gated, max_episode_steps=500)
"""


def start(address, **content):
    content = {"steps": 3000, **TINY, "grid": {"learning_rate": RATES}, **content}
    Path("sweep.toml").write_text(tomli_w.dumps(content))
    return psutil.Popen([*COMMAND, "sweep", "sweep.toml", "--out", "sweep", "--ray", address])


def same_as_undisturbed(env):
    return all(
        results(f"sweep/learning_rate={rate}") == results(tiny(env, steps=3000, learning_rate=rate))
        for rate in RATES
    )


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with on_loopback():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=1, include_dashboard=False)
    yield cluster
    cluster.shutdown()


def waiting():
    numbers = (int(path.name[8:]) for path in Path().glob("waiting-*"))
    found = [psutil.Process(number) for number in numbers if psutil.pid_exists(number)]
    return [process for process in found if process.status() != psutil.STATUS_ZOMBIE]


def test_a_sweep_outlives_a_worker_a_node_and_its_driver(cluster):
    sources = {Path("gated.py"): MODULE, Path("sibling.py"): "MIDWAY = 300"}

    def driver():
        for path, text in sources.items():
            path.write_text(text)
        return start(cluster.address, env="gated:Gated-v1", checkpoint_every=0, env_workers=0)

    Path("gate").touch()
    first = driver()
    try:
        wait_for(lambda: len(waiting()) == 2, 300, 0.1)
        for path in sources:  # From here on, a new worker can only have them from Ray.
            path.unlink()
        (killed := waiting()[0]).kill()
        wait_for(lambda: len(now := waiting()) == 2 and killed not in now, 300, 0.1)
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        wait_for(lambda: len(waiting()) == 1, 120, 0.1)
        cluster.add_node(num_cpus=1)
        wait_for(lambda: len(waiting()) == 2, 300, 0.1)
    finally:
        first.send_signal(signal.SIGKILL)
        first.wait()
    wait_for(lambda: not waiting(), 120, 0.1)
    assert not list(Path("sweep/records").glob("*.json"))
    Path("gate").unlink()
    assert driver().wait(300) == 0
    assert same_as_undisturbed("CartPole-v1")


def test_a_local_cluster_listens_on_loopback_alone():
    process, addresses = start("local", env=POLE), set()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for member in [process, *process.children(recursive=True)]:
                addresses |= {(member.name(), x.laddr.ip) for x in member.net_connections()}
        time.sleep(0.2)
    assert process.returncode == 0 and same_as_undisturbed(POLE)

    def is_loopback(text):
        return ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback

    assert addresses and [pair for pair in addresses if not is_loopback(pair[1])] == []
