# Forwarded until their importers are mended.
from irl.config.more import PretrainConfig  # noqa: F401
