"""What a check has to say."""

from typing import NamedTuple


class Finding(NamedTuple):
    text: str
    clear: bool = True  # whether it is sure enough for training to refuse
    of_degree: bool = False  # whether an env that was changed on purpose, say in its mass, may cause it
