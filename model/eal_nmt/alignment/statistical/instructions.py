"""Instructions that numba has no word for. Each takes contiguous arrays and flat indices."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 16
_INDEX, _VECTOR = types.int64, ir.VectorType(ir.FloatType(), LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, place: int) -> Any:
    """Return where the argument at `place` has the index that the next argument gives."""
    array = context.make_array(signature.args[place])(context, builder, arguments[place])
    return builder.gep(array.data, [arguments[place + 1]])


def _load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, order)


@intrinsic
def atomic_add(_typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, 0)
        builder.atomic_rmw("add", address, arguments[2], "monotonic")

    return types.void(array, _INDEX, array.dtype), generate


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, 0)
        address = builder.bitcast(address, ir.IntType(8).as_pointer())
        options = [ir.IntType(32)(number) for number in (0, 3, 1)]  # to read, to keep, of data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(o.type for o in options)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *options])

    return types.void(array, _INDEX), generate


@intrinsic
def dot(_typing: Any, left: Any, at: Any, right: Any, other_at: Any) -> Any:
    """Sum `LANES` products of float32, in the same order on every processor."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = (_address(context, builder, signature, arguments, place) for place in (0, 2))
        terms = builder.fmul(*(_load(builder, address) for address in addresses))
        while half := terms.type.count // 2:
            halves = (_shuffled(builder, terms, [*range(n, n + half)]) for n in (0, half))
            terms = builder.fadd(*halves)
        return builder.extract_element(terms, ir.IntType(32)(0))

    return types.float32(left, _INDEX, right, _INDEX), generate


@intrinsic
def add_scaled(_typing: Any, total: Any, at: Any, factor: Any, terms: Any, terms_at: Any) -> Any:
    """Add `factor` times `LANES` terms of float32 to as many totals."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, source = (_address(context, builder, signature, arguments, place) for place in (0, 3))
        first = builder.insert_element(_VECTOR(None), arguments[2], ir.IntType(32)(0))
        scaled = builder.fmul(_shuffled(builder, first, [0] * LANES), _load(builder, source))
        result = builder.fadd(_load(builder, to), scaled)
        builder.store(result, builder.bitcast(to, _VECTOR.as_pointer()), align=4)

    return types.void(total, _INDEX, types.float32, terms, _INDEX), generate
