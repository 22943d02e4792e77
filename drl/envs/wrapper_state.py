"""What wrappers carry from one episode to the next, such as running statistics.

A resume needs it to repeat an episode, and evaluation to show the policy what training showed it.
"""

import collections
import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import vector

from drl.state import Unsavable, capture, restored, same

State = dict[str, dict[str, Any]]
"""By wrapper, then by attribute."""

_STANDARDIZERS = (gym.wrappers.NormalizeObservation, vector.NormalizeObservation)
STATISTICS = {
    **dict.fromkeys(_STANDARDIZERS, "obs_rms"),
    **dict.fromkeys((gym.wrappers.NormalizeReward, vector.NormalizeReward), "return_rms"),
}
_LEAVE_OBSERVATIONS = (
    *(gym.RewardWrapper, gym.ActionWrapper, gym.wrappers.NormalizeReward, gym.wrappers.TimeLimit),
    *(gym.vector.VectorRewardWrapper, gym.vector.VectorActionWrapper, vector.NormalizeReward),
    *(gym.wrappers.RecordEpisodeStatistics, vector.RecordEpisodeStatistics, vector.DictInfoToList),
)
_GYMNASIUM_OWN = {"env", "_metadata", "_cached_spec", "_saved_kwargs", "_np_random"}
_LONGEST_LIST = 1000  # Anything longer is a log, and copying it at each episode would add up.


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, then the env itself."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


class WrapperState:
    def __init__(self, env: Any) -> None:
        seen: collections.Counter[str] = collections.Counter()
        self._wrappers: dict[str, Any] = {}
        self._frozen: list[Any] = []
        self._outermost: str | None = None
        """The wrapper that has the last word on observations."""
        for layer in reversed([*layers(env)][:-1]):
            name = type(layer).__name__
            seen[name] += 1
            key = name if seen[name] == 1 else f"{name} {seen[name]}"
            if type(layer) in STATISTICS or not type(layer).__module__.startswith("gymnasium."):
                self._wrappers[key] = layer
            if not isinstance(layer, _LEAVE_OBSERVATIONS):
                self._outermost = key
        self._initial = self.now()

    def now(self, statistics_only: bool = False) -> State:
        state: State = {}
        for key, wrapper in self._wrappers.items():
            if statistics_only:
                names = [STATISTICS[type(wrapper)]] if type(wrapper) in STATISTICS else []
            else:
                names = [name for name in vars(wrapper) if name not in _GYMNASIUM_OWN]
            for name in names:
                value = getattr(wrapper, name)
                if not isinstance(value, list) or len(value) <= _LONGEST_LIST:
                    with contextlib.suppress(Unsavable):  # A connection, say. Replay will tell.
                        state.setdefault(key, {})[name] = copy.deepcopy(capture(value, name))
        return state

    def learnt(self, state: State) -> State:
        """Without what is still as constructed, which is a setting and may differ elsewhere."""
        changes = {
            key: {n: x for n, x in values.items() if not same(x, self._initial.get(key, {}).get(n))}
            for key, values in state.items()
        }
        return {key: values for key, values in changes.items() if values}

    def load(self, state: State, frozen: bool = False) -> None:
        for key, values in state.items():
            if (wrapper := self._wrappers.get(key)) is not None:
                for name, saved in values.items():
                    vars(wrapper)[name] = restored(vars(wrapper).get(name), saved)
                if frozen and type(wrapper) in STATISTICS and wrapper.update_running_mean:
                    wrapper.update_running_mean = False
                    self._frozen.append(wrapper)

    def thaw(self) -> None:
        """Undo what `frozen` did."""
        while self._frozen:
            self._frozen.pop().update_running_mean = True

    def for_policy(self, state: State) -> dict[str, Any]:
        """What a policy needs with it, to see what it saw in training."""
        return {"state": self.learnt(state), "standardize": self.standardization()}

    def standardization(self) -> dict[str, Any] | None:
        """If `NormalizeObservation` comes last, a saved policy can do its work."""
        wrapper = self._wrappers.get(self._outermost or "")
        if wrapper is None or type(wrapper) not in _STANDARDIZERS:
            return None
        spread = (wrapper.obs_rms.var + wrapper.epsilon) ** 0.5
        return {"wrapper": self._outermost, "mean": wrapper.obs_rms.mean.copy(), "spread": spread}
