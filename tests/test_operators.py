"""Each lowered operator against ATen, over random shapes, strides and dtypes."""

import ctypes
import math
import mmap

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils._pytree import tree_map

from drl.engine import pointwise
from drl.engine.kernel import Kernel, Machine, host, object_code
from drl.engine.program import Program
from drl.engine.recheck import comparing_kernel
from drl.engine.threads import Helper, runtime_kernels
from drl.engine.trace import Trace

aten = torch.ops.aten
FLOATS = [torch.float32, torch.float64]
NUMBERS = [*FLOATS, torch.int64, torch.int32, torch.uint8]
ANY = [*NUMBERS, torch.bool]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-40, 3e38, -90.0, 88.5, 1e-6, 1.0]
few = settings(max_examples=8)
seeds = st.integers(0, 2**31)


class Draws:
    """Tensors that lie against a forbidden page, so that a stray access ends the process."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def shape(self, least=0):
        return [self.choice([1, 2, 3, 5, 8, 17, 41]) for _ in range(self.rng.integers(least, 4))]

    def tensor(self, shape, dtypes=(torch.float32,), special=True, broadcast=False):
        rng, dtype = self.rng, self.choice(dtypes)
        shape = [1 if broadcast and rng.random() < 0.3 else size for size in shape]
        order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 2], len(shape))
        strides, span = [0] * len(shape), 1
        for axis in order:
            strides[axis], span = span * int(steps[axis]), span * int(steps[axis]) * shape[axis]
        count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        values = rng.standard_normal(count) * 3
        if dtype.is_floating_point and special:
            values = np.where(rng.random(count) < 0.1, rng.choice(SPECIAL, count), values)
        flat = self._fenced(count, dtype)
        flat.copy_(torch.from_numpy(values if dtype.is_floating_point else values.astype(int)))
        return flat.as_strided(shape, strides)

    def _fenced(self, count, dtype):
        page, size = mmap.PAGESIZE, count * dtype.itemsize
        room = -(-size // page) * page
        memory = mmap.mmap(-1, room + 2 * page)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        for fence in (start, start + page + room):
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), page, 0)
        offset = page + self.choice([0, room - size])
        return torch.frombuffer(memory, dtype=dtype, count=count, offset=offset)


def built(function, native=True, **options):
    trace = Trace(function, [])
    assert not trace.obstacle
    expected = [x.detach().clone() for x in trace.outputs]
    trace.undo()
    program = Program(trace, **options)
    assert program.is_native == native
    return program.frame(), expected


def check(function, native=True, atol=1e-6, rtol=1e-5, **options):
    frame, expected = built(function, native, **options)
    frame.run()
    actual = tree_map(torch.from_numpy, frame.outputs)
    torch.testing.assert_close(actual, expected, equal_nan=True, atol=atol, rtol=rtol)
    return actual


def tame(x):
    """ATen's own vector and scalar code disagree on what some activations give at infinity."""
    return torch.where(x == x, x, 0).clamp(-90, 90)


F32, INTEGERS, SMOOTH = FLOATS[:1], ANY[2:], ("gelu", "mish", "silu")
POINTWISE = {
    "add": (lambda a, b, c: (a + b, 3 + a, a + 0.5), ANY),
    "sub": (lambda a, b, c: (a - b, torch.sub(a, b, alpha=2)), NUMBERS),
    "rsub": (lambda a, b, c: 1.5 - a, NUMBERS),
    "mul": (lambda a, b, c: (a * b, a * 0.3), ANY),
    "div": (lambda a, b, c: (a / b, a / 3), ANY),
    **{name: (name, NUMBERS) for name in ("neg", "abs", "sign", "sgn", "relu")},
    **{name: (name, ANY) for name in ("reciprocal", "sqrt", "rsqrt", "logical_not")},
    **{name: (name, [*F32, *INTEGERS]) for name in "exp expm1 log log1p tanh sigmoid".split()},  # noqa: SIM905
    "softplus": (lambda a, b, c: (functional.softplus(a), functional.softplus(a, 2, 5)), F32),
    "leaky_relu": (lambda a, b, c: functional.leaky_relu(a, 0.2), FLOATS),
    "threshold_backward": (lambda a, b, c: aten.threshold_backward(a, b, 0), F32),
    "leaky_relu_backward": (lambda a, b, c: aten.leaky_relu_backward(a, b, 0.2, False), F32),
    "tanh_backward": (lambda a, b, c: aten.tanh_backward(a, b.clamp(-0.9, 0.9)), F32),
    "sigmoid_backward": (lambda a, b, c: aten.sigmoid_backward(a, b.sigmoid()), F32),
    "softplus_backward": (lambda a, b, c: aten.softplus_backward(a.tanh(), b.tanh(), 2, 1), F32),
    "elu": (lambda a, b, c: (functional.elu(a), functional.selu(a)), F32),
    "elu_backward": (
        lambda a, b, c: [
            aten.elu_backward(a.tanh(), 2, 3, 0.5, flag, tame(b)) for flag in (False, True)
        ],
        F32,
    ),
    **{n: (lambda a, b, c, n=n: getattr(aten, n)(tame(a)), F32) for n in SMOOTH},
    **{
        f"{n}_backward": (
            lambda a, b, c, n=n: getattr(aten, f"{n}_backward")(a.tanh(), tame(b)),
            F32,
        )
        for n in SMOOTH
    },
    "maximum": (lambda a, b, c: a.maximum(b), ANY),
    "minimum": (lambda a, b, c: a.minimum(b), ANY),
    "clamp": (lambda a, b, c: (a.clamp(1, 3), a.clamp(max=2), a.clamp(b, c)), NUMBERS),
    "clamp_min": (lambda a, b, c: a.clamp_min(1), NUMBERS),
    "clamp_max": (lambda a, b, c: a.clamp_max(1), NUMBERS),
    "lerp": (lambda a, b, c: a.tanh().lerp(b.tanh(), c.sigmoid()), F32),
    "bitwise_and": (lambda a, b, c: a & b, INTEGERS),
    "bitwise_or": (lambda a, b, c: a | b, INTEGERS),
    "bitwise_not": (lambda a, b, c: ~a, INTEGERS),
    "logical_and": (lambda a, b, c: a.logical_and(b), ANY),
    "logical_or": (lambda a, b, c: a.logical_or(b), ANY),
    **{
        name: (lambda a, b, c, name=name: [getattr(a, name)(x) for x in (b, 1, 0.5)], ANY)
        for name in pointwise.COMPARISONS
    },
    "pow": (lambda a, b, c: (a**1, a**2, a**3), NUMBERS),
    "where": (lambda a, b, c: (torch.where(a > 0, b, c), torch.where(a > 0, b, 2.5)), ANY),
    "masked_fill": (lambda a, b, c: a.masked_fill(b > 0, 1), ANY),
    "convert": (lambda a, b, c: [a.clamp(0, 99).where(a == a, 0).to(t) for t in ANY], NUMBERS),
    "fill": (lambda a, b, c: (a.new_ones(3), torch.full_like(a, 2), a.clone().zero_()), ANY),
    "in place": (lambda a, b, c: (a.mul_(b).add_(c), b.copy_(2), c.clone().fill_(3)), F32),
    "foreach": (lambda a, b, c: (torch._foreach_mul_([a, b], 0.5), a, b)[1:], F32),
    "arange": (lambda a, b, c: a[..., None] + torch.arange(2, 9, 3), ANY),
}


def test_every_pointwise_rule_is_covered():
    assert set(pointwise.POINTWISE) <= set(POINTWISE)


@pytest.mark.parametrize("name", POINTWISE)
@few
@given(seeds)
def test_pointwise(name, seed):
    draws, (function, dtypes) = Draws(seed), POINTWISE[name]
    shape = draws.shape()
    a, b, c = (draws.tensor(shape, dtypes, broadcast=i > 0) for i in range(3))
    check(lambda: getattr(a, name)() if isinstance(function, str) else function(a, b, c))


@few
@given(seeds)
def test_layer_norm_and_its_gradients(seed):
    draws = Draws(seed)
    shape = [*draws.shape(least=1), draws.choice([5, 8, 41])]
    x, slope = (draws.tensor(shape, special=False) for _ in range(2))
    learnt = [draws.tensor(shape[-1:], special=False) for _ in range(draws.choice([0, 1, 2]))]

    def run():
        inputs = [each.detach().requires_grad_() for each in (x, *learnt)]
        y = functional.layer_norm(inputs[0], shape[-1:], *inputs[1:])
        return y, *torch.autograd.grad(y, inputs, slope)

    check(run, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("training", [True, False])
@few
@given(seeds)
def test_batch_norm_its_statistics_and_its_gradients(training, seed):
    draws = Draws(seed)
    shape = [draws.choice([5, 17]), *draws.shape(least=1)]
    x, slope = (draws.tensor(shape, special=False) for _ in range(2))
    mean, variance, *learnt = (torch.rand(shape[1]) + 0.1 for _ in range(draws.choice([2, 4])))

    def run():
        inputs = [each.detach().requires_grad_() for each in (x, *learnt)]
        y = functional.batch_norm(inputs[0], mean, variance, *inputs[1:], training=training)
        return y, mean, variance, *(torch.autograd.grad(y, inputs, slope) if training else ())

    check(run, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid"])
def test_elementary_functions_hold_to_a_few_last_places_over_all_floats(name):
    x = torch.arange(-(2**31), 2**31 - 1, 9973).int().view(torch.float32)
    frame, _ = built(lambda: getattr(x, name)())
    frame.run()
    exact = getattr(x.double(), name)().float()
    torch.testing.assert_close(
        torch.from_numpy(frame.outputs[0]), exact, rtol=5e-7, atol=1e-38, equal_nan=True
    )


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin", "argmax"])
@given(seeds)
def test_reductions(name, seed):
    draws = Draws(seed)
    dtypes = {"mean": FLOATS, "argmax": NUMBERS}.get(name, ANY)
    x = draws.tensor(draws.shape(1), dtypes, special=draws.choice([True, False]))
    if name in ("sum", "mean") and x.is_floating_point():
        x.masked_fill_(x == 3e38, 7)  # Whether a sum overflows depends on its order.
    axes = [axis - x.ndim for axis in range(x.ndim) if draws.choice([True, False])] or [0]
    dim, keep = axes[0] if name == "argmax" else axes, draws.choice([True, False])
    check(lambda: getattr(x, name)(dim, keepdim=keep), atol=2e-3)
    if name == "mean":
        check(lambda: torch.linalg.vector_norm(x), rtol=1e-4)
    if name != "argmax":
        check(lambda: getattr(x, name)(), atol=2e-2)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@few
@given(seeds)
def test_softmax_and_its_gradient(name, seed):
    draws = Draws(seed)
    shape = draws.shape(1)
    x, gradient = draws.tensor(shape).requires_grad_(), draws.tensor(shape, special=False)
    dim = draws.choice(range(len(shape)))
    check(lambda: (y := getattr(x, name)(dim), torch.autograd.grad(y, x, gradient)), atol=3e-5)


@given(seeds)
def test_joining_and_the_gradients_of_slices(seed):
    draws = Draws(seed)
    shape = draws.shape(1)
    parts, dim = [draws.tensor(shape, ANY) for _ in range(3)], draws.choice(range(len(shape)))
    x = draws.tensor(shape).requires_grad_()

    def function():
        slopes = [torch.autograd.grad(y.sum(), x) for y in (x.select(dim, -1), x[..., ::2])]
        return torch.cat(parts, dim), torch.stack(parts, dim - len(shape) - 1), slopes

    check(function)


INDEXING = {
    "rows": lambda x, i: x[i],
    "last axis": lambda x, i: x[..., i],
    "two axes": lambda x, i: x[:, i, i[..., :1]],
    "gather": lambda x, i: x.gather(1, i.reshape(1, -1, 1).expand(2, -1, 4)),
}


@pytest.mark.parametrize("form", INDEXING)
@few
@given(seeds)
def test_indexing_agrees_and_an_index_out_of_range_raises_before_any_later_write(form, seed):
    draws = Draws(seed)
    x, index = draws.tensor([9, 9, 9], ANY), draws.tensor(draws.shape(1)[:2], [torch.int64])
    index.copy_(index % 9 if form == "gather" else index % 18 - 9)
    check(lambda: INDEXING[form](x, index))
    total = torch.zeros(())
    frame, _ = built(lambda: total.add_((INDEXING[form](x, index) == 0).sum() + 1.0))
    index[(-1,) * index.ndim] = draws.choice([9, -1 if form == "gather" else -10, 2**62, -(2**63)])
    with pytest.raises(IndexError):
        frame.run()
    assert total == 0


NARROW = host()._replace(features="")  # Four lanes, as on ARM.
WIDE = host()._replace(features="+avx512f")  # Sixteen. LLVM splits them where the CPU has fewer.


@pytest.mark.parametrize("machine", [host(), NARROW, WIDE], ids=["host", "narrow", "wide"])
@settings(max_examples=14)
@given(seeds)
def test_products_and_threads_change_no_bit(machine, seed):
    draws = Draws(seed)
    m, k, n = (draws.choice([1, 2, 7, 48, 97, 130, 300]) for _ in range(3))
    stack, special = draws.choice([1, 2, 3]), draws.choice([True, False])
    a, b = draws.tensor([stack, m, k], special=False), draws.tensor([stack, k, n], special=special)
    b.masked_fill_(b == 3e38, 7)
    bias = draws.tensor([m, n], broadcast=True, special=False)

    def function():
        ends = a[0] @ b[0], torch.addmm(bias, a[0], b[0]).relu().sum(0)
        return a @ b, a.relu() @ b, (a - 9).relu() @ b, torch.baddbmm(bias, a, b), *ends

    alone = check(function, atol=2e-3, machine=machine)
    shared = check(function, atol=2e-3, machine=machine, helpers=[Helper(99), Helper(99)])
    torch.testing.assert_close(alone, shared, atol=0, rtol=0, equal_nan=True)


@few
@given(seeds)
def test_a_transposed_product_uses_its_factors_as_they_were(seed):
    draws = Draws(seed)
    m, k, n = (draws.choice([2, 67, 130]) for _ in range(3))
    a, b = draws.tensor([2, m, k], special=False), draws.tensor([2, k, n], special=False)
    keeps_both = draws.choice([True, False])

    def function():
        product = a @ (right := b.relu())
        right += 1
        return product.mT.contiguous(), right, *[product] * keeps_both

    check(function, atol=2e-3)


@pytest.mark.parametrize("size", [2**15, 40_009])
@pytest.mark.parametrize("rate", [0.0, 0.25])
def test_long_norms_and_moves_that_are_skipped_at_a_rate_of_zero(size, rate):
    a, b, rate = torch.randn(size), torch.randn(size), torch.tensor(rate)

    def function():
        return torch.linalg.vector_norm(b.mul_(2)), a.lerp_(b, rate * 1) + 1

    check(function, atol=1e-5, helpers=[Helper(99)])


@given(seeds)
def test_a_result_takes_the_place_only_of_what_is_no_longer_needed(seed):
    draws = Draws(seed)
    start = torch.rand(9, 9)
    moves = [(draws.rng.integers(i + 1, size=2), draws.rng.integers(5)) for i in range(9)]

    def function():
        made = [start @ start / 9]
        for (i, j), kind in moves:
            a, b = made[i], made[j]
            made.append((a @ b / 9, a + b.T, a * b[:1], a.tanh(), -a)[kind])
        return made[-1] @ made[-2], made[-3]

    check(function, atol=1e-4)


@settings(max_examples=14)
@given(seeds)
def test_convolutions_and_their_gradients(seed):
    draws = Draws(seed)
    batch, channels, filters = (draws.choice([1, 3, 17]) for _ in range(3))
    kernel, stride, padding = ([draws.choice(x) for _ in "hw"] for x in ([1, 3, 4], [1, 2], [0, 1]))
    shapes = [batch, channels, 9, 12], [filters, channels, *kernel], [filters]
    x, weight, bias = (draws.tensor(shape, special=False).requires_grad_() for shape in shapes)

    def function():
        y = functional.conv2d(x, weight, bias, stride, padding)
        return y, torch.autograd.grad((y / 99).square().sum(), (x, weight, bias))

    check(function, atol=2e-3)


@given(st.lists(st.tuples(*[st.integers(0, 5)] * 4), min_size=3, max_size=12))
def test_fusion_keeps_the_order_of_reads_and_writes_through_overlapping_views(moves):
    memory = torch.arange(20.0)

    def function():
        own = memory * 0.5
        views = [memory[:16].view(4, 4), memory[:16].view(4, 4).T, memory[4:].view(4, 4)]
        views += [own[:16].view(4, 4), own[2:18].view(4, 4).T, torch.ones(4, 4)]
        for kind, i, j, k in moves:
            value = [views[j] + views[k], views[j] - views[k].amax(0), views[j] @ views[k] / 99]
            views[i].copy_(value[kind % 3]) if kind < 4 else views[i][1:].add_(value[0][:-1])
        return memory, views[3], views[5]

    check(function, rtol=1e-4, atol=1e-3)


def test_a_product_that_is_joined_to_others_can_still_be_read_and_changed():
    a = torch.arange(12.0).view(3, 4)

    def function():
        kept, changed, later = a @ a.T, (a @ a.T).add_(1), a @ a.T
        joined = torch.cat([kept.flatten(), changed.flatten(), kept.flatten(), later.flatten()])
        return joined.mul_(2), kept + 1, later.add_(3)

    check(function)


def test_other_operators_run_as_aten_calls_between_kernels():
    torch.manual_seed(0)
    nn, x = torch.nn, torch.randn(5, 3, 8)
    attention = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True)
    network, memory = nn.Sequential(attention, nn.BatchNorm1d(3), nn.GELU()), nn.LSTM(8, 4)

    def function():
        loss = memory(network(x))[0].double().exp().cumsum(0).mean()
        weights = [*network.parameters(), *memory.parameters()]
        return torch.autograd.grad(loss, weights), network[1].running_mean

    check(function, native=False, atol=1e-5)


@pytest.mark.parametrize(
    ("triple", "cpu", "signature"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", b"\x7fELF"),
        ("arm64-apple-darwin", "apple-m1", b"\xcf\xfa\xed\xfe"),
    ],
)
def test_code_is_generated_for_arm(triple, cpu, signature):
    machine, layer = Machine(triple, cpu, "+neon"), torch.nn.Linear(9, 21)
    x, rows = torch.ones(30, 9), torch.arange(13)

    def function():
        y = layer(x[rows]).tanh().log_softmax(1)
        return y.argmax(1), torch.autograd.grad(y.mean(), layer.weight)

    steps = [*Program(Trace(function, []), machine=machine).steps, *runtime_kernels()]
    steps.append(comparing_kernel())
    assert all(isinstance(step, Kernel) for step in steps)
    code = object_code({step.symbol: step for step in steps}.values(), machine)
    assert code.startswith(signature) and all(step.symbol.encode() in code for step in steps)
