"""Named records that Python fills and kernels read, passed as one pointer.

Kernels run for as little as 50 ns, so they cannot afford Numba's arrays, whose shapes and
reference counts travel with every call. An array field is a bare pointer: `field[i]` is an
element and `field + i` the rest of the array. Nothing checks bounds.
"""

import ctypes
import math
import operator
from typing import Annotated, Any, ClassVar, get_args, get_origin, get_type_hints

import numpy as np
from numba import types
from numba.core.datamodel.models import OpaqueModel
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import register_model, type_callable
from numpy.typing import DTypeLike, NDArray

Floats = Annotated[Any, types.CPointer(types.float64)]
Integers = Annotated[Any, types.CPointer(types.int64)]
Indices = Annotated[Any, types.CPointer(types.int32)]
Keys = Annotated[Any, types.CPointer(types.uint64)]
Key = Annotated[Any, types.uint64]

CACHE_LINE = 64
_word_at = ctypes.c_size_t.from_address


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros on cache lines of their own, so that vector loads are whole and threads share none."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    skip = -_address(raw) % CACHE_LINE
    return np.ndarray(shape, dtype, raw, skip)


def _address(array: NDArray[Any]) -> int:
    """The `data` field of NumPy's `PyArrayObject`. `array.ctypes` would show in a small request."""
    return _word_at(id(array) + object.__basicsize__).value


class StructType(types.Type):  # type: ignore[misc]
    """Numba's view of a `Struct`: a pointer to eight-byte fields."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(name)


def numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) is list:
        return types.CPointer(numba_type(get_args(annotation)[0]))
    if issubclass(annotation, Struct):
        return annotation.compiled_type
    return {int: types.int64, float: types.float64}[annotation]


def _element(kind: Any) -> Any:
    """What Python hands to a field: a Struct, a list of them, an array's dtype, or None for a number."""
    if not isinstance(kind, types.CPointer):
        return Struct if isinstance(kind, StructType) else None
    return list if isinstance(kind.dtype, StructType) else np.dtype(kind.dtype.name)


class Struct:
    """Subclass with annotated fields. Fields start at zero; what they point to is kept alive."""

    compiled_type: ClassVar[StructType]
    _layout: ClassVar[Any]
    _elements: ClassVar[dict[str, Any]]
    address: int

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        fields = {name: numba_type(hints[name]) for name in cls.__annotations__}
        words = {types.float64: ctypes.c_double, types.int64: ctypes.c_int64}
        layout = [(name, words.get(kind, ctypes.c_uint64)) for name, kind in fields.items()]
        cls.compiled_type = StructType(f"{cls.__module__}.{cls.__name__}", fields)
        cls._elements = {name: _element(kind) for name, kind in fields.items()}
        for name in (name for name, element in cls._elements.items() if element is None):
            setattr(cls, name, property(operator.attrgetter(f"_words.{name}")))
        padding = ("_padding", ctypes.c_char * CACHE_LINE)
        cls._layout = type(cls.__name__, (ctypes.Structure,), {"_fields_": [*layout, padding]})

    def __init__(self, **fields: Any) -> None:
        words = self._layout()
        self.__dict__.update(_words=words, address=ctypes.addressof(words))
        self._assign(fields)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._elements[name] is None:
            setattr(self._words, name, value)
        else:
            self._assign({name: value})

    def _assign(self, fields: dict[str, Any]) -> None:
        kept, elements = self.__dict__, self._elements
        for name, value in fields.items():
            if (element := elements[name]) is None:
                word = value
            elif element is Struct:
                kept[name], word = value, value.address
            elif element is list:
                addresses = (ctypes.c_uint64 * len(value))(*[item.address for item in value])
                kept[name], kept["_" + name], word = value, addresses, ctypes.addressof(addresses)
            elif value.dtype == element and value.flags.c_contiguous:
                kept[name], word = value, _address(value)
            else:
                raise TypeError(f"{name} takes a contiguous array of {element}")
            setattr(kept["_words"], name, word)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._words, name)

    def pointer(self, name: str) -> int:
        """Where a field points now. A kernel may have changed that since Python set it."""
        return int(getattr(self._words, name))


register_model(StructType)(OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return struct.fields.get(name)


def _field(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    offset = context.get_constant(types.int64, 8 * list(struct.fields).index(name))
    kind = context.get_value_type(struct.fields[name])
    return builder.bitcast(builder.gep(value, [offset]), kind.as_pointer())


def _read(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    return builder.load(_field(context, builder, struct, value, name))


def _write(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    struct, given = signature.args
    value = context.cast(builder, values[1], given, struct.fields[name])
    builder.store(value, _field(context, builder, struct, values[0], name))


def _type_offset(context: Any) -> Any:
    def typer(pointer: Any, count: Any) -> Any:
        moves = isinstance(pointer, types.CPointer) and isinstance(count, types.Integer)
        return pointer if moves else None

    return typer


def _offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    count = context.cast(builder, values[1], signature.args[1], types.int64)
    return builder.gep(values[0], [count])


lower_getattr_generic(StructType)(_read)
lower_setattr_generic(StructType)(_write)
type_callable(operator.add)(_type_offset)
lower_builtin(operator.add, types.CPointer, types.Integer)(_offset)
