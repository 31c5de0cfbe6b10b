"""Compiled programs against eager torch."""

import math
import subprocess

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from irl.compile.native.program import Program
from irl.compile.native.recording import CannotCompile
from tests.support.runs import needs_compiler

pytestmark = needs_compiler

UNARY = [
    *(torch.exp, torch.tanh, torch.sigmoid, torch.relu, torch.abs, torch.neg, torch.reciprocal, torch.square),
    *(torch.round, torch.sqrt, torch.log, torch.atanh, torch.asinh, F.softplus, F.silu),
    lambda x: F.softplus(x, beta=2),
    lambda x: x.clamp(-1, 2),
    lambda x: x.clamp(min=0.5),
    lambda x: x**3,
    lambda x: 0.9**x,
    lambda x: 1 - x,
]


def assert_as_eager(function, examples, inputs, **tolerance):
    """The program is built on other values than it is checked on, and is called twice."""

    def named(*tensors):
        return {str(number): result for number, result in enumerate(function(*tensors))}

    program = Program(named, "test", examples)
    program(*examples)
    torch.testing.assert_close(program(*inputs), named(*inputs), equal_nan=True, **tolerance)
    return program


def random(*shapes, seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def check(function, *shapes):
    return assert_as_eager(function, random(*shapes, seed=0), random(*shapes, seed=1), rtol=1e-4, atol=1e-4)


def test_functions_are_accurate_and_pass_on_what_is_not_finite():
    x = torch.cat([torch.linspace(-80, 80, 4001), torch.tensor([math.nan, math.inf, -math.inf, 200, -200])])
    program = assert_as_eager(lambda x: [f(x) for f in UNARY], [x * 0], [x], rtol=1e-5, atol=3e-7)
    assert len(program.stages) == 1, "nothing was left to torch"


def test_logarithms_and_tanh_keep_their_precision_at_any_size():
    x = torch.logspace(-44, 38, 2000, dtype=torch.float64).float()
    x = torch.cat([x, -x, torch.linspace(-2, 2, 4001)])
    assert_as_eager(lambda x: [x.log(), x.asinh(), x.atanh(), x.tanh()], [x * 0], [x], rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_folds_along_rows_and_columns_of_any_length(dtype):
    def folds(x):
        for part in (x[:rows, :columns] for rows, columns in [(2, 1), (20, 3), (3, 11), (17, 16), (5, 37)]):
            yield from (fold(axis) for fold in (part.sum, part.amax, (part * 2).amin) for axis in (0, 1))

    examples, inputs = ([(9 * x).to(dtype) for x in random((20, 40), seed=seed)] for seed in (0, 1))
    assert_as_eager(folds, examples, inputs, rtol=1e-4, atol=1e-4)


def test_gradients_and_gradients_of_gradients():
    def derivatives(x, weight):
        x = x.detach().requires_grad_()
        hidden = F.layer_norm(x @ weight, [9])
        mixed = torch.minimum(hidden.tanh(), hidden.sigmoid()) + F.softplus(hidden).amin(0)
        (first,) = torch.autograd.grad(mixed[:, 2:7].clamp(max=0.6).mean(-1).sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.square().sum(), x)

    check(derivatives, (5, 3), (3, 9))


def test_products_of_awkward_sizes_and_layouts():
    def products(a, b):
        sizes = [(1, 1, 1), (7, 300, 17), (13, 5, 40), (6, 256, 32), (40, 257, 3), (9, 130, 101)]
        sizes += [(1, 9, 20), (20, 9, 1), (9, 1, 20)]
        lefts, rights = (a, a.mT, a[:1].expand(2, -1, -1)), (b, b.mT, b[:, ::2, 1::2])
        for rows, depth, columns in sizes:
            yield from (x[:, :rows, :depth] @ y[:, :depth, :columns] for x in lefts for y in rights)
        yield torch.addmm(a[0, 0, :9], a[1, :4, :7], b[0, :7, :9], beta=0.5, alpha=2)

    assert len(check(products, (2, 600, 600), (2, 600, 600)).stages) == 1


def test_a_product_that_threads_can_share_is_left_to_torch(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert len(check(lambda a: [((a + 1) @ a).tanh()], (256, 256)).stages) == 3


MOVES = [
    lambda x, y: x * y,
    lambda x, y: x.t() - y,
    lambda x, y: x - y.mean(0),
    lambda x, y: x + y.sum(1, keepdim=True) / 4,
    lambda x, y: x - y.amax(),
    lambda x, y: x.add_(y.tanh()),
    lambda x, y: x.t().mul_(y[1].clone()),
    lambda x, y: (x[:2].copy_(y[2:] + 1), x)[1],
    lambda x, y: x.lerp_(y.clone(), 0.3),
    lambda x, y: x.clone().t_(),
    lambda x, y: x @ y / 4,
    lambda x, y: torch.cat([x[:, 1:], y[:, :1]], dim=1),
    lambda x, y: torch.stack([x, y]).amin(0),
    lambda x, y: torch.where(y > 0.123, x, 0.5),
    lambda x, y: x.cumsum(0),  # has no rule
    lambda x, y: x + torch.tensor([1.0, 2, 3, 4]).mul_(2),
]


@settings(max_examples=6)
@given(
    st.lists(
        st.tuples(st.sampled_from(MOVES), st.integers(1, 5), st.integers(1, 5)), min_size=25, max_size=40
    )
)
def test_fusing_and_reusing_memory_keep_the_meaning_of_any_program(moves):
    def function(x, y):
        values = [x.clone(), y.clone()]
        for move, first, second in moves:
            values.append(move(values[-min(first, len(values))], values[-min(second, len(values))]))
            values.append(values[-1].tanh())
        return values[::7] + values[-2:]

    check(function, (4, 4), (4, 4))


def test_tensors_that_a_function_finds_for_itself_are_read_and_changed_in_place():
    total, count = torch.zeros(3), torch.tensor(0)
    program = Program(lambda x: {"mean": total.add_(x) / count.add_(1)}, "test", [torch.zeros(3)])
    total.fill_(4)
    assert program(torch.tensor([0.0, 2, 4]))["mean"].tolist() == [2, 3, 4]
    assert (total.tolist(), count.item()) == ([4, 6, 8], 2)


def test_a_function_that_reads_values_is_refused():
    with pytest.raises(CannotCompile, match="reads a tensor's values"):
        Program(lambda x: {"y": x if x.sum() > 0 else -x}, "test", [torch.ones(2)])


def test_the_cache_follows_the_code_and_its_numbers(tmp_path, monkeypatch):
    monkeypatch.setenv("IRL_CACHE_DIR", str(tmp_path))
    for factor in (2.0, 2.0, 2.00001):
        assert (
            Program(lambda x, k=factor: {"y": k * x}, "test", [torch.rand(())])(torch.tensor(1.0))["y"]
            == factor
        )
    assert len(list(tmp_path.glob("test-*.so"))) == 2


def test_a_compiler_that_fails_is_quoted_and_leaves_nothing(tmp_path, monkeypatch):
    def fail(command, **_):
        raise subprocess.CalledProcessError(1, command, stderr="unknown flag")

    monkeypatch.setenv("IRL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", fail)
    with pytest.raises(CannotCompile, match="unknown flag"):
        Program(lambda x: {"y": -x}, "test", [torch.ones(2)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"stride": 2, "padding": 1}, {"padding": (0, 2), "dilation": 2}])
def test_convolutions_and_their_first_two_derivatives(options):
    def derivatives(*given):
        x, weight, bias = given = [each.detach().requires_grad_() for each in given]
        out = F.conv2d(x, weight, bias, **options)
        first = torch.autograd.grad(out.square().sum() / 10, given, create_graph=True)
        return [
            each.detach() for each in (out, *first, *torch.autograd.grad(first[0].square().mean(), weight))
        ]

    program = check(derivatives, (3, 2, 7, 6), (5, 2, 3, 3), (5,))
    assert not any("conv" in str(getattr(stage.args[0], "op", "")) for stage in program.stages)
