"""The speed of a workload if it consisted of env steps and its updates' matrix products alone."""

import functools
import os
import timeit

import torch
from torch.utils.flop_counter import FlopCounterMode
from workloads import make_env

from drl.compose import compose
from drl.engine import Engine
from drl.training.assembly import assembled, resolve


def floor_speed(work, updates_per_step, thread_counts):
    env = make_env(work.env)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(5000)]
    masks = getattr(env.unwrapped, "action_masks", None)

    def play():
        for action in actions:
            if masks and not (legal := masks())[action]:
                action = legal.argmax()
            if any(env.step(action)[2:4]):
                env.reset()

    step = min(timeit.repeat(play, number=1, repeat=3)) / len(actions)
    step /= len(os.sched_getaffinity(0)) if work.may_use_workers else 1
    operations = update_operations(work)
    return 1 / (step + updates_per_step * operations / max(map(peak_flops, thread_counts)))


def update_operations(work):
    """Floating-point operations in one update's products and convolutions."""
    counter = FlopCounterMode(display=False)

    def count(_, function, *examples):
        if function.__name__ == "learn":  # No workload delays its actor.
            with counter:
                function(*map(torch.tensor, examples))

    settings = work.settings | {"env": "gym", "num_envs": work.num_envs, "device": "cpu"}
    original, Engine.update = Engine.update, count
    try:
        with assembled(resolve(compose(settings)), lambda: make_env(work.env)):
            return counter.get_total_flops()
    finally:
        Engine.update = original


@functools.cache
def peak_flops(threads, size=1024):
    """The faster of torch's two products, on matrices large enough to hide their overhead."""
    torch.set_num_threads(threads)
    square = torch.randn(size, size)
    onednn = torch.ops.mkldnn._linear_pointwise.default
    ways = lambda: square @ square, lambda: onednn(square, square, None, "none", [], "")
    return 2 * size**3 / min(min(timeit.repeat(way, number=1, repeat=8)) for way in ways)
