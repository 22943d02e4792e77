"""Gymnasium spaces as arrays, so that agents and buffers handle one layout for all of them."""

from drl.spaces.actions import ActionCodec, EnvActions
from drl.spaces.observations import ObservationCodec

__all__ = ["ActionCodec", "EnvActions", "ObservationCodec"]
