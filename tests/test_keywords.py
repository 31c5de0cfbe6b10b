"""The typed keywords. `make lint` checks typed_program.py against them."""

import inspect

import irl
from irl import keywords
from irl.config.schema import Config, ImitationConfig
from tests.support.keywords import FILE, NO_FLAG, source


def test_the_file_is_in_step_with_the_schema():
    assert FILE.read_text() == source(), "Run python -m tests.support.keywords"


def test_every_setting_is_a_keyword():
    for function, typed, schema in (
        (irl.train, keywords.TrainSettings, ImitationConfig),
        (irl.train_expert, keywords.ExpertSettings, Config),
    ):
        known = {*inspect.signature(function).parameters, *typed.__annotations__}
        assert set(schema.__struct_fields__) - known <= NO_FLAG | {"reward"}  # which train refuses
