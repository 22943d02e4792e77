"""One env instance, as training, evaluation and video all play it."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from drl.envs import masks, randomness
from drl.envs.make import EnvMaker
from drl.envs.score import Scorekeeper
from drl.envs.wrapper_state import State, layers
from drl.envs.wrappers import Env
from drl.errors import BrokenEnv
from drl.spaces import ActionCodec

_STATELESS = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


class Player:
    def __init__(self, maker: EnvMaker, make: Callable[[], Env], seed: int) -> None:
        """`seed` is for a constructor that draws from a global generator."""
        with randomness.seeded(seed):
            self.env = env = make()
        self._maker, chain = maker, list(layers(env))
        if maker.global_generators is None:
            maker.global_generators = randomness.mentioned_by(chain)
        self._streams = randomness.Streams(maker.global_generators)
        scored = maker.scored_layer(env)
        above = chain[: chain.index(scored)]
        changes = any(type(layer) not in (*_STATELESS, gym.wrappers.TimeLimit) for layer in above)
        self.keeper = Scorekeeper.of(scored) if changes else None
        self.is_limited = any(isinstance(layer, gym.wrappers.TimeLimit) for layer in chain)
        self.wrappers = maker.wrappers_of(env)
        self.carried: State = {}
        """The wrappers' state as the current episode began."""
        self.first_info: dict[str, Any] = {}
        """From the latest reset."""
        self.step: Callable[[Any], Any] = env.step
        if self._streams.states:
            self.step = functools.partial(self._streams.call, env.step)

    def reset(self, seed: int) -> tuple[Any, bool]:
        """The first observation, and whether this began a new episode of the env itself.

        A wrapper may end its own episodes sooner, at a lost life say, and let the game go on.
        """
        carried, keeper = self.wrappers.now(), self.keeper
        if keeper:
            keeper.closing = True
        self._streams.seed(seed)
        try:
            result = self._streams.call(self.env.reset, seed=seed)
        except TypeError as error:
            if "unexpected keyword argument" not in str(error) or "reset()" not in str(error):
                raise
            raise BrokenEnv(f"reset() should take seed and options. {OLD_API}") from None
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise BrokenEnv(f"reset() should return (observation, info). {OLD_API}")
        self.first_info = result[1]
        if keeper and keeper.closing:
            keeper.closing = False
            return result[0], False
        self.carried = carried
        return result[0], True

    def end_or_go_on(self, seed: int) -> tuple[Any, float | None]:
        """After the outermost wrapper's episode: the observation to go on from if the env's own
        episode does, else None; and then the own return, if a wrapper may have changed rewards."""
        if not self.keeper or self.keeper.ended:
            return None, self.keeper.score if self.keeper else None
        observation, whole = self.reset(seed)
        return (None, self.keeper.final_score) if whole else (observation, None)

    def legal(self, info: dict[str, Any], terminated: bool = False, truncated: bool = False) -> Any:
        """The mask that goes with the observation that came with `info`."""
        if terminated:
            return True
        if (mask := info.get(masks.KEY)) is None and self._ask_mask:
            mask = self._ask_mask()
        return masks.checked_mask(self.actions, mask, truncated)

    @functools.cached_property
    def _ask_mask(self) -> Callable[[], Any] | None:
        if not self.env.has_wrapper_attr(masks.METHOD):
            return None
        read = functools.partial(self.env.get_wrapper_attr, masks.METHOD)
        return read() if callable(read()) else read

    @functools.cached_property
    def actions(self) -> ActionCodec:
        return ActionCodec(self.env.action_space)

    def call(self, method: str, *arguments: Any) -> Any:
        return self.env.get_wrapper_attr(method)(*arguments)

    def learnt_by_wrappers(self) -> dict[str, Any]:
        return self.wrappers.for_policy(self.carried | self.wrappers.now(statistics_only=True))

    def gives_state(self) -> bool:
        """Whether the env and all its wrappers can give an account of themselves."""
        plain = (*_STATELESS, gym.wrappers.TimeLimit)
        return all(_is_saveable(layer) or type(layer) in plain for layer in layers(self.env))

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"own": None, "carried": self.wrappers.learnt(self.carried)}
        if not self.gives_state():
            return state
        own = [
            layer.state_dict() if _is_saveable(layer) else getattr(layer, "_elapsed_steps", None)
            for layer in layers(self.env)
        ]
        own.append(self.env.np_random.bit_generator.state)
        score = self.keeper.score if self.keeper else None
        return state | {"own": own, "score": score, "streams": self._streams.states}

    def load_own_state(self, state: dict[str, Any]) -> None:
        *own, self.env.np_random.bit_generator.state = state["own"]
        for layer, saved in zip(layers(self.env), own, strict=True):
            if hasattr(layer, "load_state_dict"):
                layer.load_state_dict(saved)
            elif type(layer) is gym.wrappers.TimeLimit:
                layer._elapsed_steps = saved
        self._streams.states |= state["streams"]
        if self.keeper and state["score"] is not None:
            self.keeper.score = state["score"]

    def close(self) -> None:
        if self.keeper:
            self.keeper.withdraw()
        self._maker.release(self.env)


def _is_saveable(layer: Env) -> bool:
    return hasattr(layer, "state_dict") and hasattr(layer, "load_state_dict")


OLD_API = "It follows the old Gym API, which Gymnasium's migration guide says how to update"


def explained(error: ValueError) -> ValueError | None:
    """An error from a step, if the env's author would want it as a message, not a traceback."""
    if "values to unpack (expected 5, got 4)" in str(error):
        return BrokenEnv(f"step() returned four values, without `truncated`. {OLD_API}")
    return error if isinstance(error, BrokenEnv) else None
