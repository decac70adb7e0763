"""A SIMD vector type for Numba, with arithmetic, loads and stores.

A `Vector` spans several registers. LLVM splits each operation into one instruction per register,
and the processor runs those in parallel. Scalar operands are broadcast and cast to the vector's
dtype. Loads and stores do not check bounds.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.types import Type

from dfcm.numerics.jit import get_cpu_features

Values = Sequence[ir.Value]
Intrinsic = tuple[Signature, Callable[..., ir.Value]]  # the signature and the code generator
INT32 = ir.IntType(32)
# The only fast-math flag allows fused multiply-add, so NaN and infinity behave as in IEEE 754.
CONTRACT = ("contract",)


class Vector(Type):
    """Numba type of `lanes` floats, held in `n_registers` registers of `register_lanes` each."""

    def __init__(self, dtype: Type, n_registers: int | None = None) -> None:
        # By default, four accumulators occupy half of the processor's registers.
        bits, default_registers = (512, 4) if "+avx512f" in get_cpu_features() else (256, 2)
        self.dtype, self.n_registers = dtype, n_registers or default_registers
        self.register_lanes = bits // dtype.bitwidth
        self.lanes = self.n_registers * self.register_lanes
        super().__init__(name=f"Vector({dtype}x{self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


# Helpers that emit LLVM IR


def _shuffle(
    builder: Builder, first: ir.Value, indices: Sequence[int], second: ir.Value | None = None
) -> ir.Value:
    mask = ir.Constant(ir.VectorType(INT32, len(indices)), list(indices))
    return builder.shuffle_vector(first, first if second is None else second, mask)


def split_even_odd(builder: Builder, value: ir.Value) -> Values:
    """Return the even lanes and the odd lanes of `value`."""
    return [_shuffle(builder, value, range(start, value.type.count, 2)) for start in (0, 1)]


def _concatenate(builder: Builder, values: Values) -> ir.Value:
    while len(values) > 1:
        indices = range(2 * values[0].type.count)
        pairs = zip(values[::2], values[1::2], strict=True)
        values = [_shuffle(builder, left, indices, right) for left, right in pairs]
    return values[0]


def _broadcast(
    context: Context, builder: Builder, value: ir.Value, value_type: Type, vector: Vector
) -> ir.Value:
    if isinstance(value_type, Vector):
        return value
    scalar = context.cast(builder, value, value_type, vector.dtype)
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, INT32(0)), [0] * vector.lanes)


def _cast(builder: Builder, value: ir.Value, target: ir.VectorType) -> ir.Value:
    if value.type == target:
        return value
    if isinstance(value.type.element, ir.IntType):
        return builder.sitofp(value, target)
    is_widening = isinstance(target.element, ir.DoubleType)
    return (builder.fpext if is_widening else builder.fptrunc)(value, target)


def _get_pointer(
    context: Context, builder: Builder, signature: Signature, args: Values, count: int, row: int = 0
) -> ir.Value:
    """Return a pointer to `count` items at `matrix[i + row, j]`; `args` start with matrix, i, j."""
    matrix = signature.args[0]
    position = context.data_model_manager[matrix].get_field_position
    data, strides = (builder.extract_value(args[0], position(name)) for name in ("data", "strides"))
    i, j = (context.cast(builder, args[n], signature.args[n], types.intp) for n in (1, 2))
    itemsize = j.type(matrix.dtype.bitwidth // 8)
    row_offset = builder.mul(builder.add(i, i.type(row)), builder.extract_value(strides, 0))
    column_stride = itemsize if matrix.layout == "C" else builder.extract_value(strides, 1)
    offset = builder.add(row_offset, builder.mul(j, column_stride))
    item = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [offset])
    element = context.get_value_type(matrix.dtype)
    return builder.bitcast(item, ir.VectorType(element, count).as_pointer())


# Elementwise operations


def create_stub(name: str) -> Any:
    """Return a placeholder for a function that exists only in compiled code."""

    def raise_error(*_: object) -> Any:
        raise TypeError(f"{name} can only be called from compiled code.")

    raise_error.__name__ = raise_error.__qualname__ = name
    return raise_error


def _find_vector(*arg_types: Type) -> Vector | None:
    return next((each for each in arg_types if isinstance(each, Vector)), None)


def register_elementwise(function: Any, arity: int, emit: Callable[..., ir.Value]) -> Any:
    """Implement `function` for vectors as `emit(builder, *vectors)`, and return the function.

    A string in place of `function` is the name of a new stub.
    """
    function = create_stub(function) if isinstance(function, str) else function
    # Numba inspects the typer's parameters, so it cannot be variadic.
    typers = {
        1: lambda a: _find_vector(a),
        2: lambda a, b: _find_vector(a, b),
        3: lambda a, b, c: _find_vector(a, b, c),
        4: lambda a, b, c, d: _find_vector(a, b, c, d),
    }
    type_callable(function)(lambda _: typers[arity])

    def emit_call(context: Context, builder: Builder, signature: Signature, args: Values) -> Any:
        pairs = zip(args, signature.args, strict=True)
        vectors = [_broadcast(context, builder, *pair, signature.return_type) for pair in pairs]
        return emit(builder, *vectors)

    # Binary operators match only if an operand is a vector, so scalar arithmetic is unchanged.
    binary_types = [(Vector, types.Any), (types.Number, Vector)]
    for arg_types in binary_types if arity == 2 else [[types.Any] * arity]:
        lower_builtin(function, *arg_types)(emit_call)
    return function


def _emit_sqrt(builder: Builder, x: ir.Value) -> ir.Value:
    name = f"llvm.sqrt.v{x.type.count}{x.type.element.intrinsic_name}"
    function_type = ir.FunctionType(x.type, [x.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [x])


def _emit_select(comparison: str, builder: Builder, *operands: ir.Value) -> ir.Value:
    """Compare the first two operands, and select one of the last two."""
    return builder.select(builder.fcmp_ordered(comparison, *operands[:2]), *operands[-2:])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _emit = functools.partial(getattr(Builder, _instruction), flags=CONTRACT)
    register_elementwise(getattr(operator, _name), 2, _emit)
    register_elementwise(getattr(operator, f"i{_name}"), 2, _emit)
sqrt = register_elementwise("sqrt", 1, _emit_sqrt)
# `minimum` and `maximum` return the second argument if either is NaN.
minimum = register_elementwise("minimum", 2, functools.partial(_emit_select, "<"))
maximum = register_elementwise("maximum", 2, functools.partial(_emit_select, ">"))
# With arguments (a, b, x, y), these are `np.where(a < b, x, y)` and `np.where(a == b, x, y)`.
select_less = register_elementwise("select_less", 4, functools.partial(_emit_select, "<"))
select_equal = register_elementwise("select_equal", 4, functools.partial(_emit_select, "=="))


# Constants and reductions


def _create_getter(attribute: str) -> Any:
    @intrinsic
    def get_constant(_: object, matrix: Type) -> Intrinsic:
        value = getattr(Vector(matrix.dtype), attribute)
        return types.intp(matrix), lambda context, *_: context.get_constant(types.intp, value)

    return get_constant


# Each takes a matrix, and returns a compile-time constant of the default vector for its dtype.
count_lanes = _create_getter("lanes")
count_register_lanes = _create_getter("register_lanes")
count_registers = _create_getter("n_registers")


@intrinsic
def zero_register(_: object, matrix: Type) -> Intrinsic:
    """Return a one-register vector of zeros with the dtype of `matrix`."""
    vector = Vector(matrix.dtype, 1)
    return vector(matrix), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def broadcast(_: object, matrix: Type, scalar: Type) -> Intrinsic:
    """Return a vector with the dtype of `matrix` and `scalar` in every lane."""
    vector = Vector(matrix.dtype)

    def emit(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        return _broadcast(context, builder, args[1], scalar, vector)

    return vector(matrix, scalar), emit


@intrinsic
def sum_lanes(_: object, vector: Type) -> Intrinsic:
    """Return the sum of the lanes of `vector` as float64."""

    def emit(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        value = args[0]
        while half := value.type.count // 2:
            low, high = (_shuffle(builder, value, range(n, n + half)) for n in (0, half))
            value = builder.fadd(low, high)
        scalar = builder.extract_element(value, INT32(0))
        return context.cast(builder, scalar, vector.dtype, types.float64)

    return types.float64(vector), emit


@intrinsic
def mask_greater(_: object, vector: Type, threshold: Type) -> Intrinsic:
    """Return a bit mask of the lanes of `vector` that are greater than `threshold`."""

    def emit(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        thresholds = _broadcast(context, builder, args[1], threshold, vector)
        mask = builder.fcmp_ordered(">", args[0], thresholds)
        return builder.zext(builder.bitcast(mask, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.uint64(vector, threshold), emit


@intrinsic
def count_trailing_zeros(_: object, mask: Type) -> Intrinsic:
    """Return the index of the lowest set bit of `mask`, which must not be 0."""
    return mask(mask), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


# Loads and stores. Their first three arguments are a matrix, a row and a column.


def _emit_load(
    vector: Vector, rows: Sequence[int], context: Context, builder: Builder, *call: Any
) -> Any:
    """Load `vector` in equal parts from the given row offsets."""
    (signature, args), count = call, vector.lanes // len(rows)
    pointers = [_get_pointer(context, builder, signature, args, count, n) for n in rows]
    value = _concatenate(builder, [builder.load(pointer, align=1) for pointer in pointers])
    return _cast(builder, value, context.get_value_type(vector))


def _create_loader(n_registers: int | None = None, row_step: int | None = None) -> Any:
    @intrinsic
    def load_vector(_: object, matrix: Type, row: Type, column: Type) -> Intrinsic:
        vector = Vector(matrix.dtype, n_registers)
        rows = [0] if row_step is None else [n * row_step for n in range(vector.n_registers)]
        return vector(matrix, row, column), functools.partial(_emit_load, vector, rows)

    return load_vector


def _create_casting_loader(n_registers: int | None = None) -> Any:
    @intrinsic
    def load_vector(_: object, matrix: Type, row: Type, column: Type, like: Type) -> Intrinsic:
        vector = Vector(like.dtype, n_registers)
        return vector(matrix, row, column, like), functools.partial(_emit_load, vector, [0])

    return load_vector


load = _create_loader()
load_register = _create_loader(n_registers=1)
load_stacked = _create_loader(row_step=1)  # one register from each of several consecutive rows
load_repeated = _create_loader(row_step=0)  # the same values in every register
# These cast to the dtype of a fourth argument, a matrix.
load_like, load_register_like = _create_casting_loader(), _create_casting_loader(n_registers=1)


@intrinsic
def load_columns(_: object, matrix: Type, row: Type, column: Type, like: Type) -> Intrinsic:
    """Load four adjacent columns of a row-major `matrix` as vectors with the dtype of `like`."""
    vector = Vector(like.dtype)
    result = types.UniTuple(vector, 4)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> ir.Value:
        registers, target = [], context.get_value_type(vector)
        for first in range(0, vector.lanes, vector.register_lanes):
            rows = range(first, first + vector.register_lanes)
            pointers = [_get_pointer(context, builder, signature, args, 4, n) for n in rows]
            block = _concatenate(builder, [builder.load(pointer, align=1) for pointer in pointers])
            (a, c), (b, d) = (split_even_odd(builder, x) for x in split_even_odd(builder, block))
            registers.append((a, b, c, d))
        columns = [_concatenate(builder, parts) for parts in zip(*registers, strict=True)]
        return context.make_tuple(builder, result, [_cast(builder, x, target) for x in columns])

    return result(matrix, row, column, like), emit


@intrinsic
def store(_: object, matrix: Type, row: Type, column: Type, value: Type) -> Intrinsic:
    """Store `value`, a vector or a scalar to broadcast, starting at `matrix[row, column]`."""
    vector = value if isinstance(value, Vector) else Vector(matrix.dtype)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        pointer = _get_pointer(context, builder, signature, args, vector.lanes)
        builder.store(_broadcast(context, builder, args[3], value, vector), pointer, align=1)

    return types.void(matrix, row, column, value), emit


@intrinsic
def add_register_sums(_: object, sums: Type, row: Type, column: Type, vector: Type) -> Intrinsic:
    """Add the sum of each register of `vector` to consecutive columns of float64 `sums`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        value = args[3]
        while value.type.count > vector.n_registers:
            value = builder.fadd(*split_even_odd(builder, value))
        value = _cast(builder, value, ir.VectorType(ir.DoubleType(), vector.n_registers))
        pointer = _get_pointer(context, builder, signature, args, vector.n_registers)
        builder.store(builder.fadd(builder.load(pointer, align=1), value), pointer, align=1)

    return types.void(sums, row, column, vector), emit


@intrinsic
def prefetch(_: object, address: Type) -> Intrinsic:
    """Prefetch the cache line at an integer `address`. An invalid address has no effect."""

    def emit(context: Context, builder: Builder, _: object, args: Values) -> None:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        read_access, level_2, data_cache = INT32(0), INT32(2), INT32(1)
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        builder.call(function, [pointer, read_access, level_2, data_cache])

    return types.void(address), emit
