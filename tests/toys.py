"""Small environments whose right answers are known. Each isolates one skill or one fault."""

import copy
import os
import sqlite3
import time
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple


class Toy(gymnasium.Env):
    """Subclasses give `start`, `observe` and `move`. Every action must be in its space."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Discrete(2)

    def start(self):
        pass

    def observe(self):
        return np.ones(1, np.float32)

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.start()
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is outside {self.action_space}"
        assert np.asarray(action).dtype == self.action_space.dtype
        self.time += 1
        reward, terminated, truncated = self.move(action)
        return self.observe(), reward, terminated, truncated, self.info()


class Steady(Toy):
    """Reward 1 for five steps, and then the chosen flags."""

    def __init__(self, terminated=False, truncated=True, reward=1.0):
        self.flags, self.reward = (terminated, truncated), reward

    def move(self, action):
        return self.reward, *(self.time == 5 and flag for flag in self.flags)


class Counter(Toy):
    """Observes 0, 1, 2... with reward 1, and ends at `length`."""

    def __init__(self, length=3, reuse=False):
        self.length, self.reuse, self.array = length, reuse, np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.time
        return self.array if self.reuse else self.array.copy()

    def move(self, action):
        return 1.0, self.time == self.length, False


class Sign(Toy):
    """One step. The reward is for naming the side of `centre` that the observation is on."""

    def __init__(self, centre=0.0, spread=1.0, reward=1.0):
        self.centre, self.spread, self.reward = centre, spread, reward

    def start(self):
        self.side = int(self.np_random.integers(2))

    def observe(self):
        return np.array([self.centre + self.spread * (2 * self.side - 1)], np.float32)

    def move(self, action):
        return self.reward * (action == self.side), True, False


class Shifted(Sign):
    observation_space = Discrete(2, start=10)
    action_space = Discrete(3, start=-1)

    def observe(self):
        return 10 + self.side

    def move(self, action):
        return float(action == 2 * self.side - 1), True, False


class ShiftedMany(Sign):
    observation_space = MultiDiscrete([2, 3], start=[10, -5], dtype=np.int16)
    action_space = MultiDiscrete([3, 2], start=[-1, 7], dtype=np.int8)

    def observe(self):
        return np.array([10 + self.side, -4], np.int16)

    def move(self, action):
        return np.mean(action == [2 * self.side - 1, 8 - self.side]), True, False


class Switches(Sign):
    observation_space = MultiBinary(2)
    action_space = MultiBinary([2, 2])

    def observe(self):
        return np.array([self.side, 1], np.int8)

    def move(self, action):
        return np.mean(action == [[self.side, 1], [0, 1 - self.side]]), True, False


class Bounded(Toy):
    def __init__(self, low=(10, -0.01), high=(20, 0.01), best=(17, 0.005), unit=(5, 0.01)):
        self.action_space = Box(np.float32(low), np.float32(high))
        self.best, self.unit = best, unit

    def move(self, action):
        return -np.sum(((action - self.best) / self.unit) ** 2), True, False


class Cue(Sign):
    """A cue at step 0, and its answer at step 5."""

    def observe(self):
        return np.array([(2 * self.side - 1) * (self.time == 0)], np.float32)

    def move(self, action):
        return float(self.time == 6 and action == self.side), self.time == 6, False


class MaskedCue(Cue):
    """`Cue` with a Dict observation. Of two pairs of actions, one is allowed at each step."""

    action_space = Discrete(4)

    def __init__(self, source="info"):
        self.source = source
        parts = {"cue": Box(-1, 1, (1,)), "clock": Discrete(7)}
        if source == "observation":
            parts["action_mask"] = MultiBinary(4)
        self.observation_space = Dict(parts)
        if source == "method":
            self.action_masks = lambda: self.mask

    def observe(self):
        self.mask = np.int8(np.arange(4) // 2 == self.np_random.integers(2))
        extra = {"action_mask": self.mask} if self.source == "observation" else {}
        return {"cue": super().observe(), "clock": self.time, **extra}

    def info(self):
        return {"action_mask": self.mask} if self.source == "info" else {}

    def move(self, action):
        assert self.mask[action], "a forbidden action"
        return super().move(action % 2)


class Mixed(Sign):
    """Only the large integer shows the side."""

    observation_space = Dict(
        big=Box(0, 2**62, (1,), np.int64),
        flag=Box(0, 1, (2,), bool),
        image=Box(0, 255, (36, 36, 1), np.uint8),
        precise=Box(-np.inf, np.inf, (2,), np.float64),
    )

    def observe(self):
        return {
            "big": np.array([2**40 * (1 + self.side)]),
            "flag": np.array([True, False]),
            "image": np.full((36, 36, 1), 200, np.uint8),
            "precise": self.np_random.normal(size=2),
        }


class Picture(Sign):
    """One half of the picture is lit. `axis` is the one that runs down it."""

    def __init__(self, shape, dtype, high, axis):
        super().__init__()
        self.observation_space = Box(0, 1 if dtype is bool else 255, shape, dtype)
        self.high, self.axis = high, axis

    def observe(self):
        picture = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        np.array_split(picture, 2, self.axis)[self.side][...] = self.high
        return picture


class Lamp(Toy):
    """Action 6 moves a lamp on, and place 3 pays 50. Action 5 waits, as at place 1 may 7."""

    observation_space = Dict(
        grid=Box(0, 1, (2, 4, 4), bool), place=Discrete(4, start=10), watts=Box(1000, 1030, (1,))
    )
    action_space = Discrete(3, start=5)

    def start(self):
        self.place = 0

    def observe(self):
        grid = np.zeros((2, 4, 4), bool)
        grid[0, 1, self.place] = True
        watts = np.float32([1000 + 10 * self.place])
        return {"grid": grid, "place": 10 + self.place, "watts": watts}

    def info(self):
        return {"action_mask": [True, True, self.place == 1]}

    def move(self, action):
        assert self.info()["action_mask"][action - 5], "a forbidden action"
        self.place += int(action == 6)
        return 50.0 * (self.place == 3), self.place == 3, self.time == 20


class Mission(Sign):
    observation_space = Dict(side=Discrete(2), mission=Text(10))

    def observe(self):
        return {"side": self.side, "mission": "go"}


class Lottery(Toy):
    """The first observation is random, and an episode lasts 1 or 100 steps."""

    def start(self):
        self.ticket = self.np_random.random()

    def observe(self):
        return np.array([self.ticket], np.float32)

    def info(self):
        return {"is_success": self.ticket < 0.5}

    def move(self, action):
        return 1.0, self.time == (1 if self.ticket < 0.5 else 100), False


class Toll(Toy):
    """Cash 2 now, or wait a step for 3. The third action would pay 100, and is never allowed."""

    action_space = Discrete(3)

    def observe(self):
        return np.float32([self.time])

    def info(self):
        return {"action_mask": [True, True, False]}

    def move(self, action):
        assert action != 2, "a forbidden action"
        return (3.0, True, False) if self.time == 2 else (2.0 * action, action == 1, False)


class Lives(Toy):
    """Three lives of two steps and 10 points each."""

    def info(self):
        return {"lives": 3 - self.time // 2}

    def move(self, action):
        return 10.0 * (self.time % 2 == 0), self.time == 6, False


class Faulty(Toy):
    """Goes wrong at its own step number `at`."""

    def __init__(self, fault, at=500):
        self.fault, self.at, self.steps = fault, at, 0

    def fails(self, fault):
        return self.fault == fault and self.steps == self.at

    def observe(self):
        return np.array([np.nan if self.fails("observation") else self.time], np.float32)

    def info(self):
        return {"action_mask": [not self.fails("mask")] * 2}

    def move(self, action):
        self.steps += 1
        if self.fails("exception"):
            raise ZeroDivisionError("the user's own")
        if self.fails("hang"):
            Path("hung").touch()
            time.sleep(600)
        if self.fails("crash"):
            os._exit(7)
        return np.nan if self.fails("reward") else 1.0, self.time == 7, False


class Unseeded(Counter):
    def observe(self):
        return np.random.default_rng().random(1, np.float32)


class Database(Counter):
    """SQLite refuses to be used from any thread but the one that connected."""

    def __init__(self):
        super().__init__()
        self.connection = sqlite3.connect(":memory:")

    def move(self, action):
        self.connection.execute("select 1")
        return super().move(action)

    def close(self):
        self.connection.close()


class Chatty(Counter):
    def start(self):
        print("from Python")
        os.write(1, b"from below Python\n")


class Tax(gymnasium.RewardWrapper):
    def __init__(self, env, rate=1):
        super().__init__(env)
        self.rate = rate

    def reward(self, reward):
        return reward - self.rate


class PartMasks(Toy):
    """Its observation holds a mask with a part per dimension, each allowing one value."""

    observation_space = Dict(action_mask=Tuple([MultiBinary(3)] * 2))
    action_space = MultiDiscrete([3, 3])

    def observe(self):
        self.allowed = self.np_random.integers(3, size=2)
        return {"action_mask": tuple(np.eye(3, dtype=np.int8)[self.allowed])}

    def move(self, action):
        assert (action == self.allowed).all(), "a forbidden action"
        return 1.0, self.time == 3, False


class JaxCounter:
    """`Counter`, or with a time limit below 3, a truncated one."""

    observation_space, action_space = Toy.observation_space, Toy.action_space

    def __init__(self, max_episode_steps=None, reward=1.0):
        self.max_episode_steps, self.reward = max_episode_steps, reward

    def reset(self, key):
        return 0, jnp.zeros(1), {}

    def step(self, time, action, key):
        return time + 1, jnp.full(1, time + 1.0), self.reward, time == 2, False, {}


class JaxMasked:
    """One action in each dimension is allowed, and any other costs 1."""

    observation_space = Dict(noise=Box(0, 1, (1,)))
    action_space = MultiDiscrete([3, 2])

    def reset(self, key):
        allowed = jax.random.randint(key, (2,), 0, jnp.array([3, 2]))
        mask = jnp.arange(3) == allowed[0], jnp.arange(2) == allowed[1]
        return allowed, {"noise": jax.random.uniform(key, (1,))}, {"action_mask": mask}

    def step(self, allowed, action, key):
        state, observation, info = self.reset(key)
        ends = observation["noise"][0] < 0.2
        return state, observation, -1.0 * (action != allowed).any(), ends, False, info


for _toy in (Counter, Sign, Mission, Lottery, Faulty, Chatty, MaskedCue, Unseeded, Picture, Lamp):
    gymnasium.register(f"{_toy.__name__}-v0", entry_point=f"{__name__}:{_toy.__name__}")


class Continuous(gymnasium.ActionWrapper):
    """The sign of one number picks between a toy's two allowed actions."""

    action_space = Box(-1, 1, (1,))

    def action(self, action):
        mask = getattr(self.env.unwrapped, "mask", [1, 1])
        return np.flatnonzero(mask)[int(action[0] > 0)]


def expert(env):
    """A policy for `env` that tries some actions on copies of it, and takes what pays most."""
    space = copy.deepcopy(env.action_space)
    space.seed(0)

    def act(observation, mask=None):
        if hasattr(env, "best"):
            return np.float32(env.best)
        if isinstance(space, Box):
            tried = list(env.np_random.permutation(np.float32([[-0.8], [0.8]])))
        else:
            allowed = np.int8(mask) if mask is not None and isinstance(space, Discrete) else None
            tried = [space.sample(allowed) for _ in range(30)]
        shared = {id(env.observation_space): env.observation_space}
        return max(tried, key=lambda action: copy.deepcopy(env, dict(shared)).step(action)[1])

    return act


class Ledgered(Counter):
    """Reports its clock at every step, a bonus only at the end, and a name that looks dangerous."""

    def info(self):
        bonus = {"bonus": np.array([7])} if self.time == self.length else {}
        return {"clock": self.time, '=<b>x,"y': True, "length": 0.5, "text": "a", **bonus}


class JaxLedgered(JaxCounter):
    def step(self, time, action, key):
        return *super().step(time, action, key)[:5], {"clock": time + 1, "length": 0.5, "bonus": 7}
