"""Identical work, in each library's own terms. Peers' settings are RL Zoo's where it says so."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import numpy as np


@dataclass
class Workload:
    title: str
    algorithm: str
    env: str
    num_envs: int
    segment: int
    """Steps in one timed stretch."""
    peer: dict
    ours: dict
    libraries: tuple = ("sb3", "sbx")
    run: dict = field(default_factory=dict)
    may_use_workers: bool = False
    """Each library is also tried with its envs in worker processes."""
    filling: int = 0
    """Steps that fill the buffer before the first update."""

    @property
    def settings(self):
        """drl's, over the agent's own defaults: its config file adds what the peers do not do."""
        from drl.agents import BUILT_IN

        own = {"name": self.algorithm, "target": BUILT_IN[self.algorithm], **self.ours}
        own["normalize_observations"] = False
        return {"agent": None, **{f"agent.{key}": value for key, value in own.items()}}


class Synthetic(gym.Env):
    """Costs almost nothing, so that what is timed is the handling of its observations."""

    def __init__(self, observation_space):
        self.observation_space, self.action_space = observation_space, gym.spaces.Discrete(4)
        observation_space.seed(0)
        self.pool = [observation_space.sample() for _ in range(16)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.pool[0], {}

    def step(self, action):
        self.time += 1
        return (
            self.pool[self.time % 16],
            float(action == self.time % 4),
            self.time == 100,
            False,
            {},
        )


def make_env(name):
    """Made here, not from an id by the peer, which would turn rendering on and slow itself down."""
    if name == "image":
        return Synthetic(gym.spaces.Box(0, 255, (4, 84, 84), np.uint8))
    if name == "dict":
        return Synthetic(gym.spaces.Dict(a=gym.spaces.Box(-1, 1, (8,)), b=gym.spaces.Discrete(5)))
    if name.startswith("drl/"):  # The peers' environment has no drl, whose envs need none of it.
        sys.path.append(str(Path(__file__).parents[1]))
        name = f"drl:{name}"
    return gym.make(name, disable_env_checker=True)


LANDER = "LunarLander-v3"
ZOO_DQN = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "gamma": 0.99,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ZOO_PPO = {
    "n_steps": 1024,
    "batch_size": 64,
    "gae_lambda": 0.98,
    "gamma": 0.999,
    "n_epochs": 4,
    "ent_coef": 0.01,
}
ZOO_A2C = {"gamma": 0.995, "n_steps": 5, "learning_rate": 8.3e-4, "ent_coef": 1e-5}


def dqn(title, hidden, batch, every, segment, env=LANDER, buffer=50_000, ours=(), peer=(), **rest):
    """Epsilon is 0.1 throughout, as in most of a real run."""
    theirs = ZOO_DQN | {"batch_size": batch, "buffer_size": buffer, "gradient_steps": 4 // every}
    theirs |= {"exploration_initial_eps": 0.1, "policy_kwargs": {"net_arch": hidden}, **dict(peer)}
    mine = {"hidden": hidden, "batch_size": batch, "buffer_size": buffer, "train_every": 4}
    mine |= {"gradient_steps": 4 // every, "learning_starts": 0, "lr": 6.3e-4, "n_step": 1}
    mine |= {"dueling": False, "tau": 1, "target_every": 250 // every, "huber_delta": 1}
    mine |= {
        "lag": False,
        "max_grad_norm": 10,
        "epsilon_start": 0.1,
        "epsilon_end": 0.1,
        **dict(ours),
    }
    return Workload(title, "dqn", env, 1, segment, theirs, mine, **rest)


def ppo(title, envs, steps, batch, segment, env=LANDER, ours=(), peer=(), **rest):
    mine = {"rollout_steps": envs * steps, "batch_size": batch, "epochs": 4, "lr": 3e-4}
    mine |= {"gae_lambda": 0.98, "gamma": 0.999, "normalize_rewards": False}
    theirs = ZOO_PPO | {
        "n_steps": steps,
        "batch_size": batch,
        "policy_kwargs": {"net_arch": [64, 64]},
    }
    return Workload(
        title, "ppo", env, envs, segment, theirs | dict(peer), mine | dict(ours), **rest
    )


def sac(title, width, batch, segment, **rest):
    shared = {"batch_size": batch, "buffer_size": 100_000, "learning_starts": 0, "tau": 0.005}
    theirs = shared | {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [width, width]}}
    mine = shared | {"hidden": [width, width], "lr": 1e-3, "train_every": 1, "n_step": 1}
    mine |= {"lag": False}
    return Workload(title, "sac", "Pendulum-v1", 1, segment, theirs, mine, **rest)


def a2c(title, **rest):
    mine = {"rollout_steps": 40, "gamma": 0.995, "gae_lambda": 1, "lr": 8.3e-4, "critic_lr": 8.3e-4}
    mine |= {"entropy_weight": 1e-5, "normalize_advantages": False, "normalize_rewards": False}
    return Workload(title, "actor_critic", LANDER, 8, 15_360, ZOO_A2C, mine, ("sb3",), **rest)


_SMALL, _SB3 = ([64, 64], 64, 4), {"libraries": ("sb3",)}
_FULL = 245 * 4096  # The first whole number of segments past 1,000,000.

MAIN = {
    "dqn": dqn("DQN 64x64, batch 64, update per 4 steps", *_SMALL, 5120),
    "dqn_zoo": dqn("DQN 256x256, batch 128, update per step", [256, 256], 128, 1, 1024),
    "ppo": ppo("PPO 16 x 1,024, minibatch 64, 4 epochs", 16, 1024, 64, 16_384),
    "ppo_workers": ppo("the same, workers allowed", 16, 1024, 64, 16_384, may_use_workers=True),
    "a2c": a2c("A2C 8 x 5"),
    "a2c_workers": a2c("the same, workers allowed", may_use_workers=True),
    "sac": sac("SAC Pendulum 256x256, batch 256", 256, 256, 512),
}
UNTUNED = {
    "prioritized": dqn(
        "DQN, prioritised among 1,000,000 (peer: uniform)",
        *_SMALL,
        4096,
        buffer=1_000_000,
        filling=_FULL,
        ours={"prioritized": True, "learning_starts": _FULL},
        peer={"learning_starts": _FULL},
        **_SB3,
    ),
    "odd": dqn("DQN 48x48, batch 96, update per 4 steps", [48, 48], 96, 4, 4096),
    "dict": dqn("DQN, Dict observations", *_SMALL, 4096, "dict", **_SB3),
    "image": dqn(
        "DQN, 4x84x84 images, batch 32",
        [512],
        32,
        4,
        256,
        "image",
        2000,
        peer={"policy_kwargs": {"net_arch": []}},
        **_SB3,
    ),
    "many_envs": ppo("PPO, 256 envs x 32, minibatch 512", 256, 32, 512, 16_384, **_SB3),
    "eager": dqn("DQN 64x64, compile=false", *_SMALL, 4096, run={"compile": False}, **_SB3),
    "eager_ppo": ppo("PPO, compile=false", 16, 256, 64, 8192, run={"compile": False}, **_SB3),
}
CONTRIB = {
    "memory": ppo(
        "PPO with an LSTM, 8 x 32, 20 epochs (RecurrentPPO)",
        *(8, 32, 256, 2048, "drl/CartPoleNoVelocity-v0"),
        ours={"memory": "lstm", "sequence_length": 32, "epochs": 20, "hidden": [64]},
        peer={"n_epochs": 20, "policy_kwargs": {"net_arch": [64], "lstm_hidden_size": 64}},
        **_SB3,
    ),
    "masks": ppo(
        "masked PPO on Connect Four, 8 x 128, 8 epochs (MaskablePPO)",
        *(8, 128, 256, 8192, "drl/ConnectFour-v0"),
        ours={"epochs": 8},
        peer={"n_epochs": 8},
        **_SB3,
    ),
}
WORKLOADS = MAIN | UNTUNED | CONTRIB
