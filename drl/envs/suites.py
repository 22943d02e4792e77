"""The standard benchmarks: their packages, and the preprocessing that results on them assume.

Each function takes an id and `gymnasium.make`'s arguments, and gives the env as an agent sees it.
"""

import importlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.utils import seeding

from drl.envs.wrappers import Env
from drl.errors import ConfigError
from drl.extras import require_extra

_PACKAGES = {"atari": ("ale_py", "cv2"), "minatar": ("minatar",), "minigrid": ("minigrid",)}
_MINATAR_ZOOM = 24


def suite_of(name: str) -> str | None:
    prefixes = {"ALE/": "atari", "MinAtar/": "minatar", "MiniGrid-": "minigrid"}
    found = (suite for prefix, suite in prefixes.items() if name.startswith(prefix))
    return "atari" if "NoFrameskip-v" in name else next(found, None)


def register(name: str) -> None:
    """Import the package behind this id, or say which extra installs it."""
    if (suite := suite_of(name)) and name not in gym.registry:
        require_extra(suite, _PACKAGES[suite][0])
        package = importlib.import_module(
            "minatar.gym" if suite == "minatar" else _PACKAGES[suite][0]
        )
        if suite == "minatar" and "MinAtar/Breakout-v1" not in gym.registry:
            package.register_envs()
    if ".mujoco." in str(getattr(gym.registry.get(name), "entry_point", "")):
        require_extra("mujoco", "mujoco", "imageio")


def _require(suite: str, name: str) -> None:
    require_extra(suite, *_PACKAGES[suite])
    if suite_of(name) != suite:
        example = {"atari": "ALE/Breakout-v5", "minatar": "MinAtar/Asterix-v1"}
        wanted = example.get(suite, "MiniGrid-Empty-5x5-v0")
        raise ConfigError(f"env.suite={suite} takes an id such as {wanted}, not {name}.")
    register(name)


def atari(name: str, **kwargs: Any) -> Env:
    """Four grey frames of 84 x 84, four apart, with rewards clipped to their sign (Mnih et al.,
    2015). An episode is a whole game, and actions stick as the id says (Machado et al., 2018)."""
    _require("atari", name)
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    key = "repeat_action_probability"
    stickiness, skip = kwargs.pop(key, gym.spec(name).kwargs[key]), kwargs.pop("frameskip", 4)
    env: Env = _Rewound(gym.make(name, **{**kwargs, key: 0.0, "frameskip": 1, "obs_type": "ram"}))
    env = wrappers.StickyAction(env, stickiness) if stickiness else env
    env = wrappers.AtariPreprocessing(env, frame_skip=skip)
    env.metadata = {**env.metadata, "render_fps": 60 // skip}
    return wrappers.FrameStackObservation(wrappers.TransformReward(env, np.sign), 4)  # type: ignore[arg-type]


class _Rewound(gym.Wrapper[Any, Any, Any, Any]):
    """Begins each game from one saved state. Given a seed, the emulator would reload the game.

    Its own generator then repeats, so sticky actions have to be drawn outside it.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        ale = env.get_wrapper_attr("ale")
        start = ale.cloneState(include_rng=True)
        self._rewind = lambda: ale.restoreState(start)
        # The preprocessing reads the screen itself, and wants only its shape from here.
        self.observation_space = spaces.Box(0, 255, ale.getScreenDims(), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.unwrapped.np_random = seeding.np_random(seed)[0]
        self._rewind()
        return self.env.reset(options=options)


def minatar(name: str, **kwargs: Any) -> Env:
    """Ten by ten cells, with a channel for each kind of object (Young & Tian, 2019)."""
    _require("minatar", name)
    return _MinAtar(gym.make(name, **kwargs))


class _MinAtar(gym.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(0, 1, env.observation_space.shape, np.uint8)
        self.metadata = {**env.metadata, "render_fps": 10}

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation.view(np.uint8)

    def reset(self, **kwargs: Any) -> Any:
        # Or the last game's last action could stick, and a seed would not decide the episode.
        self.env.get_wrapper_attr("game").last_action = 0
        return super().reset(**kwargs)

    def render(self) -> Any:
        picture = self.env.render()
        if self.render_mode != "rgb_array":
            return picture
        return np.kron(np.array(picture) * 255, np.ones((_MINATAR_ZOOM,) * 2 + (1,))).astype(
            np.uint8
        )


def minigrid(name: str, **kwargs: Any) -> Env:
    """What each cell in view holds, as categories. A mission that varies comes as its words."""
    _require("minigrid", name)
    env: Any = gym.make(name, **kwargs)
    keys = ["image", "direction"]
    if env.observation_space["mission"].ordered_placeholders:
        env = importlib.import_module("minigrid.wrappers").DictObservationSpaceWrapper(env, 16)
        keys.append("mission")
    names = importlib.import_module("minigrid.core.constants")
    counts = [len(names.OBJECT_TO_IDX), len(names.COLOR_TO_IDX), len(names.STATE_TO_IDX)]
    seen = {key: env.observation_space[key] for key in keys}
    seen["image"] = spaces.MultiDiscrete(np.broadcast_to(counts, seen["image"].shape))
    return wrappers.TransformObservation(
        env, lambda observation: {key: observation[key] for key in keys}, spaces.Dict(seen)
    )


MAKERS: dict[str, Callable[..., Env]] = {"atari": atari, "minatar": minatar, "minigrid": minigrid}
