"""DAgger's expert: found again from a run's settings."""

from irl.experiments.naming import require_harmless
from irl.experiments.policies import LoadedPolicy, PolicySource, as_policy


def load(given: PolicySource | None, saved: str | None) -> LoadedPolicy | None:
    """The expert that the user gave, or else the one that a file names, unless that would run code."""
    if given is not None:
        return as_policy(given)
    return None if saved is None else as_policy(require_harmless(saved, "expert"))
