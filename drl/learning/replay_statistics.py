"""Feed what a replay stores to the normalizers and the scaler, in bulk, which costs far less."""

import numpy as np

from drl.learning.networks import LayeredPolicy
from drl.learning.replay import Replay

_STEPS_AT_ONCE = 256


def update_statistics(replay: Replay, policy: LayeredPolicy, normalizes: bool) -> None:
    """Call after each `add`."""
    if not (count := _time_steps_due(replay)):
        return
    buffer, scaler = replay.buffer, replay.scaler
    times = np.arange(max(buffer.oldest, buffer.added - count), buffer.added) % buffer.length
    if normalizes and policy.encoder.normalizers():
        policy.encoder.update_statistics(buffer.observations_at(times))
    if scaler:
        _, _, reward, _, terminated, truncated = buffer.arrays
        scaler.update(reward[times], terminated[times] | truncated[times])
        scaler.counted_until, policy.reward_scale = buffer.added, scaler.scale


def _time_steps_due(replay: Replay) -> int:
    if replay.hindsight:
        return replay.hindsight.just_given
    added = replay.buffer.added
    usual = min(replay.buffer.length, 1 + _STEPS_AT_ONCE // replay.buffer.num_envs)
    if not replay.scaler:
        return 0 if added % usual else usual
    # Nothing is learnt until rewards have a scale, so the first stretches are short.
    counted = replay.scaler.counted_until
    return added - counted if added >= counted + min(usual, counted) else 0
