"""Plays evaluation's episodes one by one through Gymnasium's API, with any kind of player."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from canter.envs import info as infos
from canter.envs import records
from canter.envs.environment import Environment
from canter.envs.protocol import SUCCESS_KEYS, EpisodeSeeds
from canter.errors import UsageError
from canter.imports import parameters_of
from canter.policy.inputs import one_action
from canter.policy.policy import Policy
from canter.spaces import EnvSpec
from canter.training.evaluation import Evaluation, conclude, step_limit
from canter.training.settings import EvaluationSettings

RANDOM = "random"
# From an observation, a memory and a mask to an action and a memory.
type Player = Callable[[Any, Any, Any], tuple[Any, Any]]


class Moment(NamedTuple):
    """What a reset or a step gave. The environment may reuse these objects for the next."""

    observation: Any
    mask: np.ndarray | None
    info: Any
    action: Any = None  # The one that led here.
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    cut: bool = False  # Truncated by `max_steps`, and not by the environment.


def _takes_mask(function: Any, masked: bool) -> bool:
    """A second parameter with a default other than None is the function's own business."""
    try:
        others = list(parameters_of(function).values())[1:2]
    except ValueError:  # Some functions written in C have no signature.
        return False
    return any(
        x.kind <= x.POSITIONAL_OR_KEYWORD
        and (x.default is x.empty or (masked and x.default is None))
        for x in others
    )


def _player(policy: Any, spec: EnvSpec, space: Any, settings: EvaluationSettings) -> Player:
    if isinstance(policy, Policy):
        policy = copy.copy(policy)
        policy.seed(settings.seed)
        return lambda observation, memory, mask: policy.act(
            observation, memory, action_mask=mask, deterministic=settings.deterministic
        )
    if policy == RANDOM:
        space.seed(settings.seed)
        rng, edges = np.random.default_rng(settings.seed), np.cumsum(spec.mask_parts)[:-1]

        def legal(mask: np.ndarray) -> Any:
            parts = [rng.choice(np.flatnonzero(part)) for part in np.split(mask, edges)]
            return spec.env_action(np.array(parts))

        return lambda _, memory, mask: (space.sample() if mask is None else legal(mask), memory)
    takes_mask = _takes_mask(policy, spec.masked)

    def own(observation: Any, memory: Any, mask: Any) -> tuple[Any, Any]:
        action = policy(observation, mask) if takes_mask else policy(observation)
        one_action(spec, action)  # Checks it.
        return action, memory

    return own


class Game:
    """One environment and its player: a `Policy`, `RANDOM` or a function."""

    def __init__(
        self, policy: Any, environment: Environment, settings: EvaluationSettings, env: Any = None
    ) -> None:
        step = policy.origin["step"] if isinstance(policy, Policy) else 0
        if environment.fixed_count:
            raise UsageError(
                "This plays one environment at a time. Pass a function that makes one."
            )
        self.env = env or environment.source.make_gymnasium(step, as_evaluated=True)
        self.spec, self.limit = environment.spec, step_limit(environment, settings)
        self.seeds = EpisodeSeeds(settings.seed, "evaluation")
        self._player = _player(policy, self.spec, copy.deepcopy(self.env.action_space), settings)

    def close(self) -> None:
        self.env.close()

    def episode(self, number: int) -> Iterator[Moment]:
        env, spec, method = self.env, self.spec, records.mask_method(self.env)

        def mask_at(observation: Any, info: Any, over: bool) -> Any:
            if not spec.masked:
                return None
            found = (
                np.ones(spec.mask_size) if over else records.find_mask(observation, info, method)
            )
            return spec.flat_mask(found).copy()

        (observation, info), memory = env.reset(seed=self.seeds(number)), None
        yield (moment := Moment(observation, mask_at(observation, info, False), info))
        for length in range(1, self.limit + 1):
            action, memory = self._player(moment.observation, memory, moment.mask)
            action = np.array(action, spec.action.dtype).reshape(spec.action.shape)
            observation, reward, ended, truncated, info = result = env.step(action.copy()[()])
            records.check_step(spec, result)
            cut = length == self.limit and not (ended or truncated)
            mask = mask_at(observation, info, over := bool(ended or truncated or cut))
            outcome = np.float64(reward).item(), bool(ended), bool(truncated) or cut, cut
            yield (moment := Moment(observation, mask, info, action, *outcome))
            if over:
                return


def evaluate_baseline(
    policy: Any, environment: Environment, settings: EvaluationSettings
) -> Evaluation:
    """For `RANDOM` or a function, which sees observations just as the environment gives them."""
    fields, total = environment.spec.logged, settings.episodes
    returns, lengths, cut = np.zeros(total), np.zeros(total, int), 0
    successes: dict[int, bool] = {}
    logged = np.tile(infos.blank(fields), (total, 1))
    with contextlib.closing(Game(policy, environment, settings)) as game:
        for k in range(total):
            for moment in itertools.islice(game.episode(k), 1, None):
                returns[k] += np.float32(moment.reward)  # As a policy's are added up.
                lengths[k], cut = lengths[k] + 1, cut + moment.cut
                if key := next((key for key in SUCCESS_KEYS if key in moment.info), None):
                    successes[k] = successes.get(k) or bool(np.all(moment.info[key]))
                if fields:
                    new = np.array(infos.read_fields(fields, moment.info), np.float32)
                    logged[k] = infos.fold(fields, logged[k], new)
    succeeded = np.array([successes.get(k, False) for k in range(total)]) if successes else None
    columns = {field.column: logged[:, k] for k, field in enumerate(fields)}
    return conclude(Evaluation(returns, lengths, succeeded, columns), cut, game.limit, settings)
