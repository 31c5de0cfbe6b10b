"""Formulas over named columns, such as `-(gap - seconds * speed)**2`. They are never run as code."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numpy as np

from irl.errors import InputError, suggest

MOST_CHARACTERS, MOST_DEPTH = 2000, 100

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}
# Each with its number of arguments.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{
        name: (getattr(np, name), 1)
        for name in ("abs", "sign", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh")
    },
    "min": (np.minimum, 2),
    "max": (np.maximum, 2),
    "hypot": (np.hypot, 2),
    "atan2": (np.arctan2, 2),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
NUMBERS = {"pi": np.pi}

Lookup = Callable[[str], Any]
Evaluate = Callable[[Lookup], Any]


def as_name(text: str) -> str:
    """How a formula spells a column: `Speed (m/s)` is `Speed_m_s`."""
    name = unicodedata.normalize("NFKC", text)
    if not name.isidentifier():
        name = re.sub(r"\W+", "_", name).strip("_")
    if keyword.iskeyword(name):
        return f"{name}_"
    return name if name.isidentifier() else f"_{name}"


class Formula:
    def __init__(self, text: str, known: Collection[str]) -> None:
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"It has {len(text)} characters, and the limit is {MOST_CHARACTERS}.")
        try:
            tree = ast.parse(" ".join(text.split()), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"{text!r} cannot be read: {getattr(error, 'msg', error)}.") from error
        self.known, self.names = known, set[str]()  # those that it uses
        self.evaluate = self._compiled(tree.body, depth=0)
        self.sloped = _sloped(tree.body)

    def _compiled(self, node: ast.expr, depth: int) -> Evaluate:
        def applied(function: Callable[..., Any], *arguments: ast.expr) -> Evaluate:
            parts = [self._compiled(argument, depth + 1) for argument in arguments]
            return lambda lookup: np.asarray(function(*(part(lookup) for part in parts)), float)

        if depth > MOST_DEPTH:
            raise InputError(f"It is nested more than {MOST_DEPTH} deep.")
        match node:
            case ast.Constant(int() | float() as number) if abs(number) < 1e300:
                return lambda lookup: float(number)
            case ast.Name(name) if name in self.known:
                self.names.add(name)
                return lambda lookup: lookup(name)
            case ast.Name(name) if name in NUMBERS:
                return lambda lookup: NUMBERS[name]
            case ast.Name(name):
                raise InputError(f"{name!r} is neither a column nor a constant. {suggest(name, self.known)}")
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return applied(OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return applied(OPERATORS[type(op)], left, right)
            case ast.BinOp(op=ast.BitXor()):
                raise InputError("Write a power with **, and not with ^.")
            case ast.BoolOp(op, values):
                return applied(lambda *sides: reduce(OPERATORS[type(op)], sides), *values)
            case ast.Compare(left, ops, others) if all(type(op) in OPERATORS for op in ops):
                return applied(_chained([OPERATORS[type(op)] for op in ops]), left, *others)
            case ast.IfExp(test, body, orelse):
                return applied(np.where, test, body, orelse)
            case ast.Call(ast.Name(name), arguments, []):
                return applied(_function(name, len(arguments)), *arguments)
        raise InputError(f"A formula cannot hold {ast.unparse(node)!r}.")


def _sloped(node: ast.AST) -> set[str]:
    """The names that occur outside comparisons and other steps, so that the value has a slope in them."""
    match node:
        case ast.Name(name):
            return {name}
        case ast.Compare() | ast.BinOp(op=ast.FloorDiv()) | ast.Call(ast.Name("sign")):
            return set()
    return set().union(*map(_sloped, ast.iter_child_nodes(node)))


def _chained(comparisons: list[Callable[..., Any]]) -> Callable[..., Any]:
    def holds(*sides: Any) -> Any:
        return reduce(np.logical_and, (own(sides[k], sides[k + 1]) for k, own in enumerate(comparisons)))

    return holds


def _function(name: str, given: int) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise InputError(f"There is no function {name!r}. {suggest(name, FUNCTIONS)}")
    function, wanted = FUNCTIONS[name]
    if given != wanted:
        raise InputError(f"{name} is given {given} arguments, and takes {wanted}.")
    return function
