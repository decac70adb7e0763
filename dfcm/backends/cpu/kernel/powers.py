"""Vectorized logarithms and powers. LLVM's own would call the C library once per lane."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder

from dfcm.backends.cpu.kernel.simd import CONTRACT, Vector, register_elementwise, select_less, sqrt
from dfcm.numerics.jit import inlined

_HALVINGS = {1 + 0.5**k: k for k in range(15)}
_MAX_SQUARE_ROOTS = 3  # more are slower than `exp2` and `log2`
# Results within this many powers of 2 of the subnormal range are flushed to 0, so that products
# with them stay normal. Arithmetic on subnormal numbers is slow on many processors.
_SUBNORMAL_MARGIN = 26


class _FloatFormat:
    """The IEEE 754 layout of a vector's elements, and constant vectors of the same length."""

    def __init__(self, vector: ir.VectorType) -> None:
        self.is_double = isinstance(vector.element, ir.DoubleType)
        self.floats = vector
        self.integers = ir.VectorType(ir.IntType(64 if self.is_double else 32), vector.count)
        self.fraction_bits, self.bias = (52, 1023) if self.is_double else (23, 127)

    def make_float(self, value: float) -> ir.Value:
        return ir.Constant(self.floats, [float(value)] * self.floats.count)

    def make_integer(self, value: int) -> ir.Value:
        return ir.Constant(self.integers, [value] * self.floats.count)


def _fit_polynomial(
    function: Callable[[np.ndarray], np.ndarray], domain: tuple[float, float], degree: int
) -> list[float]:
    """Return the coefficients of the Chebyshev interpolant on `domain`, lowest power first."""
    interpolant = np.polynomial.Chebyshev.interpolate(function, degree, domain=domain)
    return list(interpolant.convert(kind=np.polynomial.Polynomial).coef.real)


def _emit_polynomial(builder: Builder, x: ir.Value, coefficients: list[float]) -> ir.Value:
    value, *remaining = map(_FloatFormat(x.type).make_float, reversed(coefficients))
    for coefficient in remaining:  # Horner's method
        value = builder.fadd(builder.fmul(value, x, flags=CONTRACT), coefficient, flags=CONTRACT)
    return value


def _emit_log2(builder: Builder, x: ir.Value) -> ir.Value:
    # x = 2^exponent * f with f in [sqrt(1/2), sqrt(2)), and ln f = 2 artanh((f - 1) / (f + 1)).
    layout = _FloatFormat(x.type)
    bits, shift = builder.bitcast(x, layout.integers), layout.make_integer(layout.fraction_bits)
    min_f = builder.bitcast(layout.make_float(0.5**0.5), layout.integers)
    exponent = builder.ashr(builder.sub(bits, min_f), shift)
    f = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), layout.floats)
    z = builder.fdiv(builder.fsub(f, layout.make_float(1)), builder.fadd(f, layout.make_float(1)))
    domain, degree = (0, (3 - 8**0.5) ** 2), 5 if layout.is_double else 2
    series = _fit_polynomial(lambda s: 2 / np.log(2) * np.arctanh(s**0.5) / s**0.5, domain, degree)
    log_f = builder.fmul(z, _emit_polynomial(builder, builder.fmul(z, z), series), flags=CONTRACT)
    return builder.fadd(log_f, builder.sitofp(exponent, layout.floats), flags=CONTRACT)


def _emit_exp2(builder: Builder, x: ir.Value) -> ir.Value:
    layout = _FloatFormat(x.type)
    # Adding this constant leaves round(x) + bias in the lowest bits of the sum.
    constant = layout.make_float(1.5 * 2**layout.fraction_bits + layout.bias)
    rounded, shift = builder.fadd(x, constant), layout.make_integer(layout.fraction_bits)
    remainder = builder.fsub(x, builder.fsub(rounded, constant))
    power_bits = builder.shl(builder.bitcast(rounded, layout.integers), shift)
    degree = 9 if layout.is_double else 5
    series = _fit_polynomial(lambda r: np.expm1(r * np.log(2)) / r, (-0.5, 0.5), degree)
    mantissa = _emit_polynomial(builder, remainder, [1, *series])
    value = builder.fmul(mantissa, builder.bitcast(power_bits, layout.floats))
    underflows = builder.fcmp_ordered("<", x, layout.make_float(_SUBNORMAL_MARGIN - layout.bias))
    return builder.select(underflows, layout.make_float(0), value)


def _emit_square(builder: Builder, x: ir.Value) -> ir.Value:
    layout = _FloatFormat(x.type)
    min_x = layout.make_float(2 ** ((_SUBNORMAL_MARGIN - layout.bias) / 2))
    underflows = builder.fcmp_ordered("<", x, min_x)
    return builder.select(underflows, layout.make_float(0), builder.fmul(x, x))


_square = register_elementwise("square", 1, _emit_square)  # for x >= 0
log2 = register_elementwise("log2", 1, _emit_log2)  # for x >= 0; the result is finite at 0
exp2 = register_elementwise("exp2", 1, _emit_exp2)  # for x <= 0


def count_halvings(m: float) -> int:
    """Return k if m = 1 + 2^-k, else -1. Powers for such m need only squares and square roots."""
    return _HALVINGS.get(m, -1)


@inlined
def raise_to_inverse_exponent(x: Vector, m: float, n_halvings: int) -> Vector:
    """Return x^(1 / (m - 1)) for x in [0, 1]."""
    if n_halvings < 0:
        return select_less(x * -1.0, 0.0, exp2(log2(x) * (1 / (m - 1))), 0.0)
    for _ in range(n_halvings):
        x = _square(x)
    return x


@inlined
def raise_to_exponent(x: Vector, m: float, n_halvings: int) -> Vector:
    """Return x^(m - 1) for x in (0, 1]."""
    if not 0 <= n_halvings <= _MAX_SQUARE_ROOTS:
        return exp2(log2(x) * (m - 1))
    for _ in range(n_halvings):
        x = sqrt(x)
    return x
