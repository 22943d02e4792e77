"""What a sweep or a search varies."""

from dataclasses import dataclass

from drl.errors import ConfigError


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool = False
    """Sample evenly in the logarithm, as suits learning rates."""
    integer: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ConfigError(f"{self} should rise from low to high, and lie above 0 if log.")
