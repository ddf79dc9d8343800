"""Packs: `WIDTH` numbers that kernels compute with as one, in the processor's vector registers.

Arithmetic, comparisons and bit operators work on packs, and a plain number beside a pack stands
for `WIDTH` copies of itself. LLVM splits a pack into whatever registers the processor has. Writing
the vectors out, where a loop might be left to the auto-vectorizer, leaves no aliasing checks and
no scalar remainders, and gives rejection samplers `any_of`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel.models import PrimitiveModel
from numba.core.imputils import lower_builtin
from numba.extending import register_model, type_callable

from smc_engine.kernels.jit import inline, primitive

WIDTH = 8

Pack: TypeAlias = Any  # of float64
Bits: TypeAlias = Any  # of uint64
Mask: TypeAlias = Any  # of booleans


class PackType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"pack({element})")


class _PackModel(PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, pack: PackType) -> None:
        element = models.lookup(pack.element).get_value_type()
        super().__init__(models, pack, ir.VectorType(element, WIDTH))


register_model(PackType)(_PackModel)
PACK, BITS, MASK = PackType(types.float64), PackType(types.uint64), PackType(types.boolean)
INDICES = PackType(types.int32)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), WIDTH)(lanes))


def _spread(context: Any, builder: Any, value: Any, given: Any, pack: PackType) -> Any:
    if given == pack:
        return value
    blank = context.get_value_type(pack)(None)
    element = context.cast(builder, value, given, pack.element)
    return _shuffle(
        builder, builder.insert_element(blank, element, ir.IntType(32)(0)), blank, [0] * WIDTH
    )


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    shape = ir.FunctionType(values[0].type, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, values)


def _define_operator(symbols: list[Any], methods: dict[PackType, str], test: str = "") -> None:
    def pack_among(*given: Any) -> Any:
        return next((kind for kind in given if isinstance(kind, PackType)), None)

    def typer(left: Any, right: Any) -> Any:
        pack = pack_among(left, right)
        return (MASK if test else pack) if pack in methods else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pack = pack_among(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        operands = [_spread(context, builder, *pair, pack) for pair in pairs]
        return getattr(builder, methods[pack])(*([test] if test else []), *operands)

    for symbol in symbols:
        type_callable(symbol)(lambda context: typer)
        for pair in (PackType, PackType), (PackType, types.Number), (types.Number, PackType):
            lower_builtin(symbol, *pair)(emit)


_define_operator([operator.add, operator.iadd], {PACK: "fadd", BITS: "add"})
_define_operator([operator.sub, operator.isub], {PACK: "fsub", BITS: "sub"})
_define_operator([operator.mul, operator.imul], {PACK: "fmul", BITS: "mul"})
_define_operator([operator.truediv], {PACK: "fdiv"})
_define_operator([operator.and_, operator.iand], {BITS: "and_", MASK: "and_"})
_define_operator([operator.or_, operator.ior], {BITS: "or_", MASK: "or_"})
_define_operator([operator.xor], {BITS: "xor", MASK: "xor"})
_define_operator([operator.lshift], {BITS: "shl"})
_define_operator([operator.rshift], {BITS: "lshr"})
_define_operator([operator.lt], {PACK: "fcmp_ordered"}, "<")
_define_operator([operator.le], {PACK: "fcmp_ordered"}, "<=")
_define_operator([operator.gt], {PACK: "fcmp_ordered"}, ">")
_define_operator([operator.ge], {PACK: "fcmp_ordered"}, ">=")
_define_operator([operator.eq], {PACK: "fcmp_ordered", BITS: "icmp_unsigned"}, "==")
_define_operator([operator.ne], {PACK: "fcmp_unordered", BITS: "icmp_unsigned"}, "!=")
for _symbol, _pack, _method in (operator.neg, PACK, "fneg"), (operator.invert, MASK, "not_"):
    type_callable(_symbol)(lambda context, pack=_pack: lambda x: pack if x == pack else None)
    lower_builtin(_symbol, _pack)(lambda c, builder, s, v, m=_method: getattr(builder, m)(v[0]))


def _function(result: Any, takes: list[PackType], build: Callable[..., Any]) -> Callable[..., Any]:
    """A function of packs, any of which may be given as a plain number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        triples = zip(values, signature.args, takes, strict=True)
        return build(builder, *(_spread(context, builder, *triple) for triple in triples))

    def stub(*packs: Any) -> Any:
        raise TypeError("only kernels compute with packs")

    typers: list[Callable[..., Any]] = [lambda a: result, lambda a, b: result]
    typers.append(lambda a, b, c: result)
    type_callable(stub)(lambda context: typers[len(takes) - 1])
    lower_builtin(stub, *[types.Any] * len(takes))(emit)
    return stub


def _standard(name: str, arity: int = 1) -> Callable[..., Pack]:
    return _function(PACK, [PACK] * arity, lambda builder, *values: _llvm(builder, name, *values))


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    integers = isinstance(a.type.element, ir.IntType)
    return builder.select(
        (builder.icmp_signed if integers else builder.fcmp_ordered)(">", a, b), a, b
    )


_STRIDES = [1 << power for power in range(WIDTH.bit_length() - 1)]


def _reduction(combine: Callable[..., Any]) -> Callable[[Pack], float]:
    def build(builder: Any, pack: Any) -> Any:
        for stride in reversed(_STRIDES):
            partners = [lane ^ stride for lane in range(WIDTH)]
            pack = combine(builder, pack, _shuffle(builder, pack, pack, partners))
        return builder.extract_element(pack, ir.IntType(32)(0))

    return _function(types.float64, [PACK], build)


def _scan(kind: PackType, combine: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """`running, carry = scan(pack, carry)`. The carry waits for no shuffle, which would be slow."""

    def build(builder: Any, pack: Any, carry: Any) -> Any:
        for stride in _STRIDES:
            lanes = [(i & -stride) - 1 if i & stride else WIDTH + i for i in range(WIDTH)]
            pack = combine(builder, pack, _shuffle(builder, pack, pack.type(None), lanes))
        last = _shuffle(builder, pack, pack, [WIDTH - 1] * WIDTH)
        return cgutils.pack_array(builder, [combine(builder, part, carry) for part in (pack, last)])

    return _function(types.UniTuple(kind, 2), [kind, kind], build)


def _vector(element: Any) -> Any:
    return ir.VectorType(element, WIDTH)


def _any(builder: Any, mask: Any) -> Any:
    word = ir.IntType(WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, word), word(0))


sqrt, floor, ceil, absolute = map(_standard, ["sqrt", "floor", "ceil", "fabs"])
nearest = _standard("rint")  # halves go to the even neighbour
copysign = _standard("copysign", 2)
multiply_add = _standard("fmuladd", 3)  # one instruction, where the processor has it
exact_multiply_add = _standard("fma", 3)  # rounded once on every processor
splat = _function(PACK, [PACK], lambda builder, pack: pack)
splat_bits = _function(BITS, [BITS], lambda builder, pack: pack)
select = _function(PACK, [MASK, PACK, PACK], lambda builder, *values: builder.select(*values))
at_least = _function(PACK, [PACK, PACK], _larger)  # a NaN gives the bound
bits_of = _function(BITS, [PACK], lambda builder, x: builder.bitcast(x, _vector(ir.IntType(64))))
from_bits = _function(PACK, [BITS], lambda builder, x: builder.bitcast(x, _vector(ir.DoubleType())))
truncate = _function(INDICES, [PACK], lambda builder, x: builder.fptosi(x, _vector(ir.IntType(32))))
any_of = _function(types.boolean, [MASK], _any)
total, largest = _reduction(_add), _reduction(_larger)
running_total, running_maximum = _scan(PACK, _add), _scan(INDICES, _larger)
counting_from = _function(
    PACK, [PACK], lambda builder, x: builder.fadd(x, x.type([float(i) for i in range(WIDTH)]))
)
# Each lane's left neighbour; the first lane takes the last of `before`.
shifted = _function(
    PACK,
    [PACK, PACK],
    lambda builder, x, before: _shuffle(builder, before, x, list(range(WIDTH - 1, 2 * WIDTH - 1))),
)


def look_up(table: list[float]) -> Callable[[Pack], Pack]:
    """A function that gives each lane the entry at its whole number. Nothing checks bounds."""

    def build(builder: Any, places: Any) -> Any:
        constant = ir.ArrayType(ir.DoubleType(), len(table))(table)
        entries = cgutils.global_constant(
            builder, builder.module.get_unique_name("table"), constant
        )
        result, places = places, builder.fptosi(places, _vector(ir.IntType(32)))
        for lane in map(ir.IntType(32), range(WIDTH)):
            entry = builder.gep(entries, [lane.type(0), builder.extract_element(places, lane)])
            result = builder.insert_element(result, builder.load(entry), lane)
        return result

    return _function(PACK, [PACK], build)


@inline
def at_most(x: Pack, bound: Any) -> Pack:
    """A NaN gives the bound."""
    return select(x < bound, x, bound)


@primitive
def load(typing: Any, pointer: Any, index: Any) -> Any:
    """The pack that starts at `pointer[index]`."""
    pack = PackType(pointer.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(pack).as_pointer()
        return builder.load(builder.bitcast(builder.gep(values[0], values[1:]), kind), align=4)

    return pack(pointer, types.int64), emit


@primitive
def store(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Write a pack, or `WIDTH` copies of a number, from `pointer[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pack = _spread(context, builder, values[2], value, PackType(pointer.dtype))
        target = builder.bitcast(builder.gep(values[0], values[1:2]), pack.type.as_pointer())
        builder.store(pack, target, align=4)
        return context.get_dummy_value()

    return types.void(pointer, types.int64, value), emit


@primitive
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Lowest power first. Even and odd terms are two chains, which the processor overlaps."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = [
            _spread(context, builder, term, types.float64, PACK)
            for term in cgutils.unpack_tuple(builder, values[1])
        ]
        square = builder.fmul(values[0], values[0])
        chains = []
        for *lower, chain in terms[::2], terms[1::2]:
            for term in reversed(lower):
                chain = _llvm(builder, "fmuladd", chain, square, term)
            chains.append(chain)
        return _llvm(builder, "fmuladd", chains[1], values[0], chains[0])

    return PACK(x, coefficients), emit


def whole_packs(count: int) -> int:
    """`count`, rounded up to a multiple of `WIDTH`."""
    return -(-count // WIDTH) * WIDTH
