import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irl
from irl.rewards.expressions import Formula, as_name

VALUES = {"x": 1.5, "y": -2.0}


def value(text):
    return Formula(text, VALUES).evaluate(VALUES.get)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x**2", -2.25),
        ("-(x > y)", -1),
        ("y < 0 < x < 1", 0),
        ("x if y > 0 or not x else 7 // 2 % 2", 1),
        ("clip(y, -1, 1) + max(x, y) * cos(pi)", -2.5),
        ("hypot(x,\n  y)", 2.5),
        ("9 ** 9 ** 9 > 0", 1),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_formula_has_its_value(text, expected):
    assert value(text) == pytest.approx(expected)


TERMS = st.recursive(
    st.sampled_from(["x", "y", "3", "0.5"]),
    lambda term: (
        st.builds("({} {} {})".format, term, st.sampled_from(["+", "-", "*", "<", ">="]), term)
        | st.builds("{}({})".format, st.sampled_from(["-", "abs", "tanh"]), term)
    ),
)


@given(TERMS)
def test_formulas_agree_with_python(text):
    assert value(text) == pytest.approx(float(eval(text, {"tanh": math.tanh}, VALUES)))


@given(st.text("xy01+-*/()[]., <=if'e_@:", max_size=12))
def test_any_text_is_a_number_or_is_refused(text):
    try:
        with np.errstate(all="ignore"):
            assert np.shape(value(text)) == ()
    except irl.InputError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("xx + 1", "'xx' is neither a column nor a constant. Did you mean 'x'"),
        ("x ^ 2", r"with \*\*"),
        ("x +", "cannot be read"),
        ("x.real", "cannot hold 'x.real'"),
        ("open('notes')", "no function 'open'"),
        ("(lambda: 1)()", "cannot hold"),
        ("'text'", "cannot hold"),
        ("min(x)", "takes 2"),
        ("-" * 500 + "x", "nested"),
        ("x+" * 5000 + "x", "limit"),
    ],
)
def test_what_is_no_formula_is_named(text, cause):
    with pytest.raises(irl.InputError, match=cause):
        value(text)


@given(st.text(max_size=8))
def test_any_column_can_be_spelled(column):
    name = as_name(column)
    assert Formula(name, [name]).names == {name}
