"""What a saved policy remembers of its task."""

from typing import Any

from msgspec import Struct


class References(Struct, frozen=True):
    """The true returns that score 0 and 1."""

    random_return: float
    demo_return: float

    def score(self, mean_return: float) -> float | None:
        """None where the demos are exactly as good as chance, which leaves no scale."""
        span = self.demo_return - self.random_return
        return (mean_return - self.random_return) / span + 0.0 if span else None  # never -0.0


class Origin(Struct, frozen=True):
    env_id: str | None = None
    env_kwargs: dict[str, Any] = {}
    references: References | None = None
    gamma: float | None = None  # the discount that it was trained with
    offline: bool = False  # whether it was learned by updates on the demos alone
    gated: bool = False  # whether its env is a device, which is sent no random actions
