"""Solve the Bellman equation for an env that exposes its transition model."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from drl.errors import ConfigError

_MOST_SWEEPS = 100_000


class Model:
    """`env.unwrapped.P`, as in Gymnasium's toy-text envs, flattened to one entry per outcome."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        base: Any = env.unwrapped
        spaces = base.observation_space, base.action_space
        if not (all(isinstance(s, gym.spaces.Discrete) for s in spaces) and hasattr(base, "P")):
            raise ConfigError(
                f"{base} has no transition model (a table P[state][action]). Envs that have one:"
                " mars_rover, gridworld, four_rooms, frozenlake, cliffwalking, taxi"
            )
        if getattr(base, "fickle_passenger", False):
            raise ConfigError("Taxi's transition model leaves out fickle_passenger.")
        self.shape = states, actions = int(spaces[0].n), int(spaces[1].n)
        first_state, first_action = int(spaces[0].start), int(spaces[1].start)
        rows = [
            (state * actions + action, chance, successor - first_state, reward, not terminated)
            for state in range(states)
            for action in range(actions)
            for chance, successor, reward, terminated in base.P[first_state + state][
                first_action + action
            ]
        ]
        pair, chance, successor, reward, continues = np.array(rows, float).T
        self._pair, self._successor = pair.astype(int), successor.astype(int)
        if chance.min() < 0 or not np.allclose(self._by_pair(chance), 1):
            raise ConfigError("The model's probabilities should lie in 0 to 1 and sum to 1.")
        self._reward, self._onward = self._by_pair(chance * reward), chance * continues
        self.starts: np.ndarray | None = getattr(base, "initial_state_distrib", None)

    def q_values(self, gamma: float, policy: np.ndarray | None = None) -> np.ndarray:
        """Optimal ones, or those of `policy`, which is [states, actions] of probabilities."""
        q = np.zeros(self.shape)
        for _ in range(_MOST_SWEEPS):
            values = q.max(1) if policy is None else (q * policy).sum(1)
            future = self._by_pair(self._onward * values[self._successor])
            before, q = q, self._reward + gamma * future
            if np.abs(q - before).max() <= 1e-14 * np.abs(q).max():
                return q
        raise ConfigError(
            f"The values do not settle in {_MOST_SWEEPS:,} sweeps at gamma={gamma}: some episodes"
            " never end. Use a smaller gamma."
        )

    def visited_states(self) -> np.ndarray:
        """A mask of the states that an episode can act from."""
        visited = np.ones(self.shape[0], bool) if self.starts is None else self.starts > 0
        source = self._pair // self.shape[1]
        while not visited[reached := self._successor[visited[source] & (self._onward > 0)]].all():
            visited[reached] = True
        return visited

    def probabilities(self, policy: ArrayLike) -> np.ndarray:
        """From one action for all states, an action for each, or probabilities for each."""
        given, (states, actions) = np.asarray(policy), self.shape
        if given.shape in ((), (states,)) and np.isin(given, range(actions)).all():
            return np.eye(actions)[np.broadcast_to(given, states).astype(int)]
        if given.shape == self.shape and given.min() >= 0 and np.allclose(given.sum(1), 1):
            return given
        raise ConfigError(
            f"A policy should be an action from 0 to {actions - 1}, a list of {states} of them,"
            f" or {states} rows of {actions} probabilities that sum to 1."
        )

    def _by_pair(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self._pair, terms, self.shape[0] * self.shape[1]).reshape(self.shape)


def solve(env: gym.Env[Any, Any], gamma: float, policy: ArrayLike | None = None) -> np.ndarray:
    """The exact Q table, [states, actions], by value iteration. Time limits play no part.

    It is the optimal table or, given a `policy`, that policy's. A policy is one action for all
    states, a list with an action for each, or a [states, actions] array of probabilities.
    """
    if not 0 <= gamma <= 1:
        raise ConfigError(f"gamma={gamma} is not valid: it should lie in 0 to 1.")
    model = Model(env)
    return model.q_values(gamma, None if policy is None else model.probabilities(policy))
