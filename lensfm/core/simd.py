"""A vector of floats for Numba kernels, as LLVM maps it to AVX-512, AVX2 or NEON.

Factor rows are short and padded to whole vectors. Left to itself, LLVM spends more on alias
checks and remainder loops than on such rows. Nothing here checks bounds or wraps indices.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from lensfm.core.arrays import Array
from lensfm.core.jit import LANES, inline, intrinsic

LINE = 16  # floats in a cache line
PREFETCH_DISTANCE = 8  # in rows
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


def padded_zeros(rows: int, columns: int) -> Array:
    """Return float32 zeros, with the rows padded to whole vectors and aligned to cache lines."""
    width = -(-columns // LANES) * LANES
    memory = np.zeros(rows * width + LINE, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + rows * width].reshape(rows, width)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


VECTOR = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    assert kind.dtype == types.float32 and kind.ndim == 2 and kind.layout == "C"
    table = context.make_array(kind)(context, builder, arguments[0])
    indices = [context.cast(builder, arguments[n], signature.args[n], types.intp) for n in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, table, indices)
    return builder.bitcast(pointer, _FLOATS.as_pointer())


def _shuffle(builder: Any, vector: Any, picked: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(picked)), list(picked))
    return builder.shuffle_vector(vector, vector, mask)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == VECTOR:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    return _shuffle(builder, builder.insert_element(_FLOATS(None), scalar, _INDEX(0)), [0] * LANES)


@intrinsic
def load(_typing: Any, table: Any, row: Any, column: Any) -> Any:
    """Read the vector that starts at `table[row, column]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return VECTOR(table, row, column), generate


@intrinsic
def store(_typing: Any, table: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector at `table[row, column]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.void(table, row, column, VECTOR), generate


@intrinsic
def _prefetch_line(_typing: Any, table: Any, row: Any, column: Any) -> Any:
    """Start fetching `table[row, column]` into the processor's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.bitcast(
            _address(context, builder, signature, arguments), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INDEX(0), _INDEX(3), _INDEX(1)])  # read, keep, data

    return types.void(table, row, column), generate


@intrinsic
def transpose_tile(_typing: Any, source: Any, row: Any, column: Any, target: Any, at: Any) -> Any:
    """Transpose the 4 x 4 tile at `source[row, column]` into that at `target[column, at]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(table: int, row: int, step: int, column: int) -> Any:
            first = context.cast(builder, arguments[row], signature.args[row], types.intp)
            kinds = types.void(signature.args[table], types.intp, signature.args[column])
            values = arguments[table], builder.add(first, first.type(step)), arguments[column]
            pointer = _address(context, builder, kinds, values)
            return builder.bitcast(pointer, ir.VectorType(ir.FloatType(), 4).as_pointer())

        rows = [builder.load(address(0, 1, n, 2), align=4) for n in range(4)]
        for _ in range(2):  # interleaving the rows twice transposes them
            rows = [
                builder.shuffle_vector(rows[n], rows[n + 2], ir.VectorType(_INDEX, 4)(picked))
                for n in range(2)
                for picked in ([0, 4, 1, 5], [2, 6, 3, 7])
            ]
        for n, each in enumerate(rows):
            builder.store(each, address(3, 2, n, 4), align=4)

    return types.void(source, row, column, target, at), generate


@intrinsic
def splat(_typing: Any, scalar: Any) -> Any:
    """Return a vector with this value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], signature.args[0])

    return VECTOR(scalar), generate


@intrinsic
def total(_typing: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest = arguments[0]
        while half := rest.type.count // 2:
            low, high = range(half), range(half, 2 * half)
            rest = builder.fadd(_shuffle(builder, rest, low), _shuffle(builder, rest, high))
        return builder.extract_element(rest, _INDEX(0))

    return types.float32(VECTOR), generate


def _lanewise(instructions: Callable[[Any, Any], Any]) -> Any:
    """Make a function of one vector, given one that emits its code from (builder, vector)."""

    @intrinsic
    def function(_typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return instructions(builder, arguments[0])

        return VECTOR(vector), generate

    return function


def _call_llvm(name: str, builder: Any, vector: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, [vector])


_INTEGERS = ir.VectorType(_INDEX, LANES)
sqrt = _lanewise(partial(_call_llvm, "sqrt"))
_floor = _lanewise(partial(_call_llvm, "floor"))
# A float's bits read as an integer, and the float that has an integer's bits.
_bits_of = _lanewise(lambda builder, x: builder.sitofp(builder.bitcast(x, _INTEGERS), _FLOATS))
_with_bits = _lanewise(lambda builder, n: builder.bitcast(builder.fptosi(n, _INTEGERS), _FLOATS))


@intrinsic
def maximum(_typing: Any, left: Any, right: Any) -> Any:
    """Return the larger of each two lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return VECTOR(VECTOR, VECTOR), generate


@inline
def _power_of_two(exponent: Any) -> Any:
    return _with_bits((exponent + 127) * 2.0**23)


@inline
def exp(x: Any) -> Any:
    """Return e^x in each lane, to about 3e-6 of its size, for x < 88. It is at least e^-60."""
    x = maximum(x, splat(-60))  # so that no product with the result is a slow, denormal number
    n = _floor(x * 1.44269504 + 0.5)
    r = x - n * 0.69314718
    return _power_of_two(n) * (
        1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120)))))
    )


@inline
def log(x: Any) -> Any:
    """Return the logarithm of each lane, to about 1e-6, for x > 0."""
    n = _floor(_bits_of(x) * 2.0**-23 - 126.414)
    mantissa = x * _power_of_two(0 - n)  # from 0.707 to 1.414
    s = (mantissa - 1) / (mantissa + 1)
    square = s * s
    return n * 0.69314718 + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@inline
def dot_rows(left: Array, a: int, right: Array, b: int) -> np.float32:
    """Return the inner product of `left[a]` and `right[b]`."""
    products = splat(0)
    for f in lanes(left.shape[1]):
        products += load(left, a, f) * load(right, b, f)
    return np.float32(total(products))


@inline
def multiply(left: Array, right: Array, out: Array, first: int, end: int, add: bool) -> None:
    """Write or add these rows of `left @ right` to `out`, eight at a time.

    Unlike with BLAS, no bit of a row depends on which other rows are computed with it.
    """
    last = end - 1  # past which a tile's rows are that one again
    for i in range(first, end, 8):
        x0, x1, x2, x3 = (
            left[i],
            left[min(i + 1, last)],
            left[min(i + 2, last)],
            left[min(i + 3, last)],
        )
        x4, x5 = left[min(i + 4, last)], left[min(i + 5, last)]
        x6, x7 = left[min(i + 6, last)], left[min(i + 7, last)]
        for f in lanes(out.shape[1]):
            a0, a1, a2, a3 = splat(0), splat(0), splat(0), splat(0)
            a4, a5, a6, a7 = splat(0), splat(0), splat(0), splat(0)
            for k in range(np.uint64(len(right))):
                row = load(right, k, f)
                a0, a1, a2, a3 = (
                    a0 + x0[k] * row,
                    a1 + x1[k] * row,
                    a2 + x2[k] * row,
                    a3 + x3[k] * row,
                )
                a4, a5, a6, a7 = (
                    a4 + x4[k] * row,
                    a5 + x5[k] * row,
                    a6 + x6[k] * row,
                    a7 + x7[k] * row,
                )
            for n, summed in enumerate((a0, a1, a2, a3, a4, a5, a6, a7)):
                if i + n < end:
                    store(out, i + n, f, load(out, i + n, f) + summed if add else summed)


@inline
def adam_direction(means: Array, squares: Array, row: Any, column: int, gradient: Any) -> Any:
    """Update one vector's running moments, and return its step of Adam (Kingma and Ba, 2015).

    It departs from the paper in having no bias correction; a warm-up of the rate stands in.
    """
    mean = 0.9 * load(means, row, column) + 0.1 * gradient
    square = 0.99 * load(squares, row, column) + 0.01 * (gradient * gradient + 1e-12)
    store(means, row, column, mean)
    store(squares, row, column, square)
    return mean / sqrt(square)


@inline
def lanes(width: int) -> range:
    """Return the first column of each vector in a row of this width."""
    return range(0, width, LANES)


@inline
def prefetch_row(table: Array, row: Any) -> None:
    """Start fetching a row into the processor's cache."""
    for column in range(0, table.shape[1], LINE):
        _prefetch_line(table, row, column)


@inline
def prefetch_ahead(table: Array, rows: Array, n: Any) -> None:
    """Start fetching the row that a loop over `table[rows[n]]` will soon need into the cache."""
    later = min(np.int64(n) + PREFETCH_DISTANCE, np.int64(len(rows) - 1))
    prefetch_row(table, rows[np.uint64(later)])


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def lanewise(_typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pair = [_as_vector(context, builder, arguments[n], signature.args[n]) for n in (0, 1)]
            return getattr(builder, instruction)(*pair, flags=["contract"])

        return VECTOR(left, right), generate

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        return (lambda left, right: lanewise(left, right)) if VECTOR in (left, right) else None

    for each in operators:
        overload(each)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)
