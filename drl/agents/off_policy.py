"""When agents that learn from replay do so."""

from drl.agents.base import NetworkSettings
from drl.settings import Count, PositiveCount, PositiveFraction


class ReplaySettings(NetworkSettings):
    buffer_size: PositiveCount = 100_000
    """How many of the latest transitions are kept."""
    batch_size: PositiveCount = 128
    """Transitions in each update."""
    learning_starts: Count = 1000
    """Steps of random actions before the first update. They also fix the normalisation."""
    train_every: PositiveCount = 8
    """Steps between rounds of updates, whatever the number of envs."""
    gradient_steps: PositiveCount = 1
    """Updates in each round."""
    n_step: PositiveCount = 3
    """Rewards summed before bootstrapping."""
    tau: PositiveFraction = 0.02
    """How far the target network moves towards the learnt one; 1 copies it."""

    def updates_by(self, steps: int) -> int:
        """How many updates are due in all after this many steps."""
        return max(0, steps - self.learning_starts) // self.train_every * self.gradient_steps
