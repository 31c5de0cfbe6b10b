"""What a check has to say."""

from typing import NamedTuple

REFUSED = "Training refuses this unless you add --trust-demos."


class Finding(NamedTuple):
    text: str
    clear: bool = True  # whether it is sure enough for training to refuse
    of_degree: bool = False  # whether an env that was changed on purpose, say in its mass, may cause it

    @property
    def warning(self) -> str:
        return f"{self.text} {REFUSED}" if self.clear else self.text
