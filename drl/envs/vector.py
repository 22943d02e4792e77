"""An env that is already batched, with the interface of a `Group`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from drl.envs import masks, metrics, pools, randomness
from drl.envs.group import Ending, EnvFault, Recipe, Start
from drl.envs.seeds import derive_seed
from drl.envs.wrapper_state import State
from drl.errors import BrokenEnv
from drl.spaces import ActionCodec

OF_SINGLE_ENVS = (SyncVectorEnv, AsyncVectorEnv)


class VectorGroup:
    """An ended env restarts at once, if the vector env can restart only that one.

    Otherwise it is `waiting`: its next step does nothing but reset it, and its successor there is
    the first observation of the new episode.
    """

    def __init__(self, recipe: Recipe, make: Callable[[], Any], count: int) -> None:
        self._recipe, self._make, self._count = recipe, make, count
        self.successors, self.firsts = recipe.codec.empty(2 * count).reshape(2, count, -1)
        self.waiting = np.zeros(0, np.intp)
        self.env: Any = None
        self._numbers = [0] * count
        self.scores = np.zeros(count)

    def open(self, seed: int, wrappers: State, frozen: bool = False) -> None:
        with randomness.seeded(seed):
            self.env = env = pools.reseeded(self._make(), seed)
        base = env.unwrapped
        mode = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._mode_is_assumed = mode is None
        self._actions = ActionCodec(env.single_action_space)
        self.takes_seeds = type(env) in OF_SINGLE_ENVS
        """Each episode then starts from a seed of its own, and can be repeated."""
        self._is_pool = pools.is_pool(base)
        can_reset_some = self.takes_seeds or (self._is_pool and env is base)
        self._resets_some = can_reset_some or self._mode == AutoresetMode.DISABLED
        self._ask_masks = mask_method(env) if self._recipe.codec.mask_size else None
        self.gives_state = (
            env is base and hasattr(env, "state_dict") and hasattr(env, "load_state_dict")
        )
        self.wrappers = self._recipe.maker.wrappers_of(env)
        self.wrappers.load(wrappers, frozen)
        self._scored = self._recipe.maker.scored_layer(env)
        if self._scored is not env:
            self._step_scored, self._scored.step = self._scored.step, self._keep_score

    def start(self, starts: Iterable[Start], carried: dict[int, Any] | None = None) -> None:
        if seeds := {index: self._begin(index, number) for index, number, _ in starts}:
            if self.env is None:
                self.open(min(seeds.values()), (carried or {}).get(0) or {})
            self.start_from(seeds)

    def start_from(self, seeds: dict[int, int]) -> None:
        """Reset the envs that these name. Unless it `takes_seeds`, one serves the whole batch."""
        self._blaming_the_env(self._reset, seeds)

    def _reset(self, seeds: dict[int, int], afresh: bool = True) -> None:
        which, options = np.zeros(self._count, bool), dict[str, Any]()
        which[named := sorted(seeds)] = True
        if len(named) < self._count:
            options["options"] = {"reset_mask": which}
        if self.takes_seeds:
            options["seed"] = [seeds.get(index) for index in range(self._count)]
        elif afresh and not options and not self._is_pool:
            options["seed"] = seeds[0]
        observations, info = self.env.reset(**options)
        if self._is_pool:  # It answers for just those that it reset.
            self.firsts[named] = self._packed(observations, info, len(named))
        else:
            self.firsts[named] = self._packed(observations, info, self._count, only=named)[named]
        self.scores[named] = 0.0
        self.waiting = self.waiting[:0]

    def step(self, actions: Any, stage: int = 0) -> tuple[list[float], list[Ending]]:
        return self._blaming_the_env(self._step, actions)

    def _step(self, actions: Any) -> tuple[list[float], list[Ending]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        rewards = self._each(rewards, float, "rewards")
        terminated, truncated = (self._each(x, bool, "flags") for x in (terminated, truncated))
        if self._scored is self.env:
            self.scores += rewards
        if len(self.waiting):
            if self._mode_is_assumed and self.scores[self.waiting].any():
                raise BrokenEnv(
                    'it has no metadata["autoreset_mode"], and the default, NEXT_STEP, does not fit'
                    " it: the step after an episode's end paid a reward"
                )
            rewards[self.waiting] = self.scores[self.waiting] = 0.0
            terminated[self.waiting] = truncated[self.waiting] = False
            self.waiting = self.waiting[:0]
        ended = (terminated | truncated).nonzero()[0].tolist()
        has_restarted = self._mode == AutoresetMode.SAME_STEP
        self.successors[:] = self._packed(
            observations, info, self._count, ended=() if has_restarted else ended
        )
        endings: list[Ending] = []
        for index in ended:
            last = info_of(info, index)
            if has_restarted:
                self.firsts[index] = self.successors[index]
                last = self._unpack_ending(index, last)
            if self._recipe.watches_for_masks:
                masks.require_none_overlooked(last)
            found = metrics.record(last, self._recipe.maker.config.metrics)
            ends = bool(terminated[index]), bool(truncated[index])
            endings.append((index, *ends, True, float(self.scores[index]), found))
        if ended:
            self._restart(ended)
        return rewards.tolist(), endings

    def _restart(self, ended: list[int]) -> None:
        seeds = {index: self._begin(index, self._numbers[index] + 1) for index in ended}
        self.scores[ended] = 0.0
        if self._mode == AutoresetMode.SAME_STEP and not self.takes_seeds:
            return
        if self._resets_some or len(ended) == self._count:
            self._reset(seeds, afresh=False)
        else:
            self.waiting, self.firsts[ended] = np.array(ended), self.successors[ended]

    def _unpack_ending(self, index: int, info: dict[str, Any]) -> dict[str, Any]:
        """An env that restarts in the same step hands its last observation over in `info`."""
        codec, last = self._recipe.codec, info.get("final_info") or {}
        if info.get("final_obs") is None:
            raise BrokenEnv("its autoreset mode is SAME_STEP, but its info has no final_obs")
        codec.writer(self.successors[index, None])(0, info["final_obs"])
        if codec.mask_size:
            legal = masks.checked_mask(self._actions, last.get(masks.KEY), ended=True)
            codec.mask(self.successors)[index] = legal
        return last

    def _packed(
        self,
        observations: Any,
        info: Any,
        count: int,
        only: list[int] | None = None,
        ended: Any = (),
    ) -> np.ndarray:
        codec = self._recipe.codec
        codec.write_batch(rows := codec.empty(count), observations)
        if codec.mask_size:
            asked, columns = self._ask_masks() if self._ask_masks else None, codec.mask(rows)
            for index in only or range(count):
                mask = info_of(info, index, (masks.KEY,)).get(masks.KEY)
                mask = asked[index] if mask is None and asked is not None else mask
                columns[index] = masks.checked_mask(self._actions, mask, index in ended)
        return rows

    def _each(self, values: Any, dtype: type, name: str) -> np.ndarray:
        array: np.ndarray = np.array(values, dtype)
        if array.size != self._count:
            raise BrokenEnv(f"its {name} have shape {array.shape}, for {self._count} envs")
        return array.ravel()

    def _begin(self, index: int, number: int) -> int:
        self._numbers[index] = number
        return derive_seed(self._recipe.seed, "training", index, number)

    def _keep_score(self, actions: Any) -> Any:
        result = self._step_scored(actions)
        self.scores += self._each(result[1], float, "rewards")
        return result

    def _blaming_the_env(self, work: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return work(argument)
        except BrokenEnv as error:
            raise EnvFault(None, str(error)) from None

    def learnt_by_wrappers(self) -> dict[str, Any]:
        return self.wrappers.for_policy(self.wrappers.now())

    def states(self) -> list[dict[str, Any]]:
        """One for the whole batch."""
        own = [self.env.state_dict(), self.waiting, self.scores] if self.gives_state else None
        return [{"own": own, "carried": self.wrappers.learnt(self.wrappers.now())}]

    def load_own_state(self, state: dict[str, Any]) -> None:
        own, self.waiting, self.scores = state["own"]
        self.env.load_state_dict(own)

    def close(self) -> None:
        if (env := self.env) is not None:
            self.env = None
            if self._scored is not env:
                del self._scored.step
            self._recipe.maker.release(env)


def mask_method(env: Any) -> Callable[[], Any] | None:
    """What gives the masks of all its envs, if it or they have `action_masks()`."""
    base = env.unwrapped
    if isinstance(base, OF_SINGLE_ENVS) and all(base.call("has_wrapper_attr", masks.METHOD)):
        return lambda: base.call(masks.METHOD)
    return getattr(env, masks.METHOD, None) or getattr(base, masks.METHOD, None)


def info_of(info: Any, index: int, keys: Iterable[str] | None = None) -> dict[str, Any]:
    """One env's share of a vector env's `info`, where `_key` says which envs have `key`."""
    if not isinstance(info, Mapping):
        return info[index]
    share: dict[str, Any] = {}
    for key in info if keys is None else filter(info.__contains__, keys):
        value, present = info[key], info.get(f"_{key}")
        if present is not None and not present[index]:
            continue
        if isinstance(value, Mapping):
            share[key] = info_of(value, index)
        elif isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
            share[key] = value[index] if index < len(value) else None
    return share
