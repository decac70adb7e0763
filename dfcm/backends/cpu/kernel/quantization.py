"""Dot products of int16 vectors, which have twice the throughput of float32.

The integers are stored in the bits of float32 vectors. A lane holds two int16 or one int32 sum.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from llvmlite import ir

from dfcm.backends.cpu.kernel import simd
from dfcm.backends.cpu.kernel.tiles import allocate_aligned, pad_to_registers
from dfcm.numerics.jit import entry_point
from dfcm.numerics.vectors import dot

_QUANTIZED_NORM = 32_000.0  # every coordinate then fits in int16, and every dot product in int32


@entry_point()
def _quantize_rows(rows: np.ndarray, values: np.ndarray, units: np.ndarray) -> None:
    for i in range(len(rows)):
        units[i] = unit = math.sqrt(dot(rows[i], rows[i])) / _QUANTIZED_NORM
        factor = 1 / unit if unit > 0 else 0.0
        for k in range(np.uintp(rows.shape[1])):
            values[i, k] = np.int32(np.rint(rows[i, k] * factor))


class QuantizedRows(NamedTuple):
    """Rows approximated by `values * units[:, None]`, with int16 values padded to registers."""

    values: np.ndarray
    units: np.ndarray

    @classmethod
    def allocate(cls, n_rows: int, n_features: int) -> Self:
        shape = n_rows, pad_to_registers(n_features, 2)
        return cls(allocate_aligned(shape, np.dtype(np.int16)), np.zeros(n_rows))

    def fill(self, index: slice, rows: np.ndarray) -> Self:
        """Quantize `rows` into the rows at `index`."""
        rows = np.require(rows, requirements=["C", "W"])
        _quantize_rows(rows, self.values[index], self.units[index], key=rows.dtype)
        return self


def _get_integer_type(value: ir.Value, bits: int = 32) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bits), value.type.count * 32 // bits)


def _emit_pack(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    # Adding this constant leaves round(x) in the lowest bits of the sum.
    constant = ir.Constant(first.type, [1.5 * 2**23] * first.type.count)
    integers = _get_integer_type(first)
    low, high = (builder.bitcast(builder.fadd(x, constant), integers) for x in (first, second))
    low = builder.and_(low, ir.Constant(integers, [0xFFFF] * integers.count))
    high = builder.shl(high, ir.Constant(integers, [16] * integers.count))
    return builder.bitcast(builder.or_(low, high), first.type)


def _emit_multiply_add(builder: ir.IRBuilder, sums: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    # LLVM compiles this pattern to one multiply-add instruction (pmaddwd) per register.
    wide = ir.VectorType(simd.INT32, 2 * sums.type.count)
    x, y = (builder.sext(builder.bitcast(v, _get_integer_type(v, 16)), wide) for v in (x, y))
    products = builder.add(*simd.split_even_odd(builder, builder.mul(x, y)))
    result = builder.add(builder.bitcast(sums, products.type), products)
    return builder.bitcast(result, sums.type)


def _emit_conversion(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    return builder.sitofp(builder.bitcast(sums, _get_integer_type(sums)), sums.type)


pack = simd.register_elementwise("pack", 2, _emit_pack)  # rounds two vectors to int16
# multiply_add(sums, x, y) adds both products of each lane of packed x and y to int32 sums.
multiply_add = simd.register_elementwise("multiply_add", 3, _emit_multiply_add)
convert_sums = simd.register_elementwise("convert_sums", 1, _emit_conversion)  # to float32
