"""What a sweep or a search varies, and for how long."""

from dataclasses import dataclass

from drl.errors import ConfigError
from drl.settings import PositiveCount, Settings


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


class TuneSettings(Settings):
    trials: PositiveCount = 20
    """How many settings to try. A larger number continues a finished search."""
    seeds: PositiveCount = 3
    """Runs in each trial. Its score is their mean."""
    confirm_seeds: PositiveCount = 5
    """Runs that check the winner, on seeds that the search never saw."""
