"""Integer vectors for Numba's kernels, and every load and store that Numba doesn't check itself.

The vectors are LLVM's generic ones, so it picks the instructions for each CPU. They have the
arithmetic operators, with an integer standing for a vector full of it. Arrays are flat and
contiguous. With NUMBA_BOUNDSCHECK=1, an access outside its array raises IndexError.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic as _intrinsic
from numba.extending import lower_builtin, models, register_model

Vector: TypeAlias = Any
"""Exists only inside a kernel."""

_I1, _I32, _I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_F = TypeVar("_F", bound=Callable[..., Any])
# With no reference counts, and no way in from Python, there is less to compile and to run.
_INNER: Any = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def subroutine(function: _F, *, forceinline: bool = False) -> _F:
    """A function that only kernels may call. It can't allocate."""
    compiled = numba.njit(forceinline=forceinline, **_INNER)(function)
    # Numba would compile it again for each constant that it is called with.
    template_for = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template_for([*map(types.unliteral, args)], kws)
    return cast(_F, compiled)


def inlined(function: _F) -> _F:
    """A subroutine that is copied into its callers."""
    return subroutine(function, forceinline=True)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` takes the arguments' types, and gives the result's and a generator of code."""
    return cast(Callable[..., Any], _intrinsic(prefer_literal=True)(function))


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.llvm = ir.VectorType(ir.IntType(dtype.bitwidth), lanes)
        super().__init__(f"{dtype}x{lanes}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


# Memory.


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: Any) -> Any:
    """To `count` elements of the array."""
    assert (kind.ndim, kind.layout) == (1, "C")
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for element in index, builder.add(index, builder.sub(count, _I64(1))):
            cgutils.do_boundscheck(context, builder, element, array.nitems)
    return builder.gep(array.data, [index])


def _load(context: Any, builder: Any, sig: Any, arguments: Any, llvm: Any, count: int) -> Any:
    pointer = _pointer(context, builder, sig.args[0], arguments[0], arguments[1], _I64(count))
    return builder.load(builder.bitcast(pointer, llvm.as_pointer()), align=1)


@intrinsic
def read(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` as an int64, without Numba's test for a negative index."""

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        value = _load(context, builder, sig, arguments, ir.IntType(array.dtype.bitwidth), 1)
        return context.cast(builder, value, array.dtype, types.int64)

    return types.int64(array, types.int64), generate


@intrinsic
def read_big_endian(_: Any, array: Any, index: Any) -> Any:
    """Eight bytes as an int64, the first being the highest."""

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        return builder.bswap(_load(context, builder, sig, arguments, _I64, 8))

    return types.int64(array, types.int64), generate


@intrinsic
def write_big_endian(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, array, arguments[0], arguments[1], _I64(8))
        builder.store(builder.bswap(arguments[2]), builder.bitcast(pointer, _I64.as_pointer()), 1)

    return types.none(array, types.int64, types.int64), generate


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array[index : index + lanes]`, where `lanes` is a constant."""
    vector = _VectorType(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        return _load(context, builder, sig, arguments, vector.llvm, vector.lanes)

    return vector(array, types.int64, lanes), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Writes a vector or an integer from `array[index]` on, cast to the array's type."""
    is_vector = isinstance(value, _VectorType)

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> None:
        count = _I64(value.lanes if is_vector else 1)
        pointer = _pointer(context, builder, array, arguments[0], arguments[1], count)
        stored = _cast(builder, arguments[2], value.dtype, array.dtype) if is_vector else None
        stored = stored or context.cast(builder, arguments[2], types.int64, array.dtype)
        builder.store(stored, builder.bitcast(pointer, stored.type.as_pointer()), align=1)

    return types.none(array, types.int64, value if is_vector else types.int64), generate


@intrinsic
def copy(_: Any, target: Any, to: Any, source: Any, at: Any, count: Any) -> Any:
    """`target[to : to + count] = source[at : at + count]`, for parts that don't overlap."""

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> None:
        into = _pointer(context, builder, target, arguments[0], arguments[1], arguments[4])
        out_of = _pointer(context, builder, source, arguments[2], arguments[3], arguments[4])
        cgutils.raw_memcpy(builder, into, out_of, arguments[4], target.dtype.bitwidth // 8)

    return types.none(target, types.int64, source, types.int64, types.int64), generate


# Vectors.


def _cast(builder: Any, value: Any, dtype: Any, wanted: Any) -> Any:
    llvm = _VectorType(wanted, value.type.count).llvm
    if wanted.bitwidth <= dtype.bitwidth:
        return builder.trunc(value, llvm)
    return builder.sext(value, llvm) if dtype.signed else builder.zext(value, llvm)


def _spread(builder: Any, value: Any, llvm: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(llvm(None), builder.trunc(value, llvm.element), _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, llvm.count)(None))


@intrinsic
def full(_: Any, lanes: Any, value: Any, dtype: Any) -> Any:
    vector = _VectorType(dtype.instance_type, lanes.literal_value)

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        return _spread(builder, arguments[1], vector.llvm)

    return vector(lanes, types.int64, dtype), generate


@intrinsic
def astype(_: Any, vector: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        return _cast(builder, arguments[0], vector.dtype, dtype.instance_type)

    return _VectorType(dtype.instance_type, vector.lanes)(vector, dtype), generate


@intrinsic
def bitcast(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits in lanes of another width. A lane's low byte comes first."""
    bits = vector.lanes * vector.dtype.bitwidth
    viewed = _VectorType(dtype.instance_type, bits // dtype.instance_type.bitwidth)

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], viewed.llvm)

    return viewed(vector, dtype), generate


def shuffler(picks: Iterable[int]) -> Callable[[Vector, Vector], Vector]:
    """Makes `shuffle(a, b)`, whose lane n is lane `picks[n]` of a and b laid end to end."""
    lanes = [int(pick) for pick in picks]

    @intrinsic
    def shuffle(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
            return builder.shuffle_vector(*arguments, ir.VectorType(_I32, len(lanes))(lanes))

        return _VectorType(a.dtype, len(lanes))(a, b), generate

    return shuffle


@intrinsic
def mask_of_equal(_: Any, vector: Any, value: Any) -> Any:
    """An int64 whose bit n says whether lane n holds `value`."""

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        equal = builder.icmp_unsigned(
            "==", arguments[0], _spread(builder, arguments[1], vector.llvm)
        )
        return builder.zext(builder.bitcast(equal, ir.IntType(vector.lanes)), _I64)

    return types.int64(vector, types.int64), generate


def _lanewise(function: Any, emit: Callable[[Any, Any, Any, bool], Any]) -> None:
    """Teaches Numba `function(a, b)` for a vector and another, or an integer."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            vectors = [arg for arg in args if isinstance(arg, _VectorType)]
            if len(args) != 2 or len(set(vectors)) != 1:
                return None
            return signature(vectors[0], *[a if a in vectors else types.int64 for a in args])

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        a, b = (_spread(builder, value, sig.return_type.llvm) for value in arguments)
        return emit(builder, a, b, sig.return_type.dtype.signed)

    for pair in (_VectorType,) * 2, (_VectorType, types.Integer), (types.Integer, _VectorType):
        lower_builtin(function, *pair)(generate)


def _choosing(comparison: str) -> Callable[[Any, Any, Any, bool], Any]:
    def emit(builder: Any, a: Any, b: Any, signed: bool) -> Any:
        compare = builder.icmp_signed if signed else builder.icmp_unsigned
        return builder.select(compare(comparison, a, b), a, b)

    return emit


def minimum(a: Vector, b: Vector) -> Vector:
    raise TypeError("Vectors exist only inside a kernel.")


def maximum(a: Vector, b: Vector) -> Vector:
    raise TypeError("Vectors exist only inside a kernel.")


_lanewise(operator.add, lambda builder, a, b, _: builder.add(a, b))
_lanewise(operator.sub, lambda builder, a, b, _: builder.sub(a, b))
_lanewise(operator.mul, lambda builder, a, b, _: builder.mul(a, b))
_lanewise(operator.or_, lambda builder, a, b, _: builder.or_(a, b))
_lanewise(operator.lshift, lambda builder, a, b, _: builder.shl(a, b))
_lanewise(
    operator.rshift, lambda builder, a, b, signed: (builder.ashr if signed else builder.lshr)(a, b)
)
_lanewise(minimum, _choosing("<"))
_lanewise(maximum, _choosing(">"))


# Scalars.


@intrinsic
def shift_right(_: Any, bits: Any, count: Any) -> Any:
    """`bits >> count % 64`, with zeros shifted in. CPUs take the remainder for nothing."""

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        return builder.lshr(arguments[0], builder.and_(arguments[1], _I64(63)))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], _I1(0))

    return types.int64(types.int64), generate


@intrinsic
def rarely(_: Any, condition: Any) -> Any:
    """The condition, with a hint that the registers are better spent on its being false."""

    def generate(context: Any, builder: Any, sig: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_I1, [_I1, _I1])
        expect = builder.module.declare_intrinsic("llvm.expect.i1", fnty=kind)
        return builder.call(expect, [arguments[0], _I1(0)])

    return types.boolean(types.boolean), generate
