# Forwarded until their importers are mended.
# ruff: noqa: F401, I001
# fmt: off
from irl.config.more import A2CConfig
from irl.config.more import ARSConfig
from irl.config.more import BanditConfig
from irl.config.more import DIAYNConfig
from irl.config.more import ESConfig
from irl.config.more import PEARLConfig
from irl.config.more import PGConfig
from irl.config.more import SearchConfig
from irl.config.more import TDMConfig
