"""Pickles and joblib files as plain data.

Nothing that a file names is imported or called. Arrays are rebuilt here, from checked parts, since
NumPy's own constructors trust their arguments. Every other class becomes a `StandIn`.
"""

import math
import pickle
import re
from collections.abc import Callable, Iterable
from typing import IO, Any, ClassVar, Self

import numpy as np

from irl.io.untrusted import SizeLimit


class StandIn(dict[Any, Any]):
    """An object of a class that is never imported: a dict of its attributes and items."""

    name = ""
    arguments: tuple[Any, ...]
    elements: list[Any]  # where it was a list
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        self.arguments, self.elements = arguments, []
        return self

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        """The arguments are kept, and are not items."""

    def __call__(self, *arguments: Any) -> "StandIn":
        return StandIn(*arguments)

    def append(self, element: Any) -> None:
        self.elements.append(element)

    def __repr__(self) -> str:
        return f"<{self.name} object>"


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        # Records and dates are never demos, so they stay opaque bytes.
        self.real = np.dtype(code if re.fullmatch(r"[biufcSUO]\d+", code) else f"V{int(code[1:])}")


def _array(data: Any, dtype: _Dtype, shape: tuple[int, ...], order: str, axes: Any = None) -> np.ndarray:
    """`frombuffer` refuses objects, so no bytes can pass for pointers."""
    flat = np.frombuffer(_as_bytes(data), dtype.real)
    return flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)  # type: ignore[call-overload]


def _as_bytes(data: Any = b"", *_: Any) -> bytes | bytearray:
    if not isinstance(data, str | bytes | bytearray):
        raise TypeError(f"expected bytes, not {type(data).__name__}")
    return data.encode("latin1") if isinstance(data, str) else data


def _fill(array: np.ndarray, state: tuple[Any, ...]) -> None:
    """In place, since the pickle may already refer to the array."""
    shape, dtype, fortran, data = state[-4:]
    real = dtype.real if isinstance(dtype, _Dtype) else np.dtype(object)  # as for NumPy's own strings
    if real.hasobject:
        fits = type(data) is list and len(data) == math.prod(shape)
    else:
        data = bytes(_as_bytes(data))
        fits = len(data) == math.prod(shape) * real.itemsize
    if array.size or array.base is not None or not fits:
        raise ValueError("an array's shape and data differ")
    array.__setstate__((1, shape, real, bool(fortran), data))  # type: ignore[arg-type]


def _subclass_instance(cls: Callable[[], Any], base: Any, items: Any) -> Any:
    instance = cls()
    if isinstance(items, dict):
        instance.update(items)
    return instance


ALLOWED: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: _array(data, dtype, (), "C")[()] if data else "",
    "numpy.core.numeric._frombuffer": _array,
    "_codecs.encode": _as_bytes,
    "builtins.bytes": _as_bytes,
    "builtins.bytearray": _as_bytes,
    "collections.OrderedDict": dict,
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda elements=(), *_: list(elements),
    "copyreg._reconstructor": _subclass_instance,
}
_OLD_MODULES = {"numpy._core": "numpy.core", "__builtin__": "builtins", "copy_reg": "copyreg"}
_JOBLIB_ARRAY = "joblib.numpy_pickle.NumpyArrayWrapper"


class _Metered:
    """A pickle states each length before the bytes, so a huge one is refused unread."""

    def __init__(self, file: IO[bytes], limit: SizeLimit) -> None:
        self.file, self.limit = file, limit

    def read(self, size: int) -> bytes:
        self.limit.spend(size)
        if len(data := self.file.read(size)) < size:
            raise EOFError("it ends too early")
        return data

    def readline(self) -> bytes:
        line = self.file.readline(2**28)
        self.limit.spend(len(line))
        return line


class Unpickler(pickle._Unpickler):
    """Built on the unpickler in Python, since the one in C allocates whatever a damaged index asks for."""

    allowed: ClassVar = ALLOWED
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, file: IO[bytes], limit: SizeLimit) -> None:
        self.source = _Metered(file, limit)
        super().__init__(self.source, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        for old, new in _OLD_MODULES.items():
            module = module.replace(old, new)
        path = f"{module}.{name}"
        return self.allowed.get(path) or type("StandIn", (StandIn,), {"name": path})

    def load_build(self) -> None:
        """Give an object its state, without calling anything of the object's own."""
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, np.ndarray):
            _fill(target, state)
        elif isinstance(target, _Dtype):
            holds_objects = len(state) > 7 and state[7] & 1  # such a record is pickled as a list
            order: Any = ">" if state[1] == ">" else "<"
            target.real = np.dtype(object) if holds_objects else target.real.newbyteorder(order)
        elif isinstance(target, StandIn):
            parts: Iterable[Any] = state if isinstance(state, tuple) else [state]  # a pair, with slots
            target.update(item for part in parts if isinstance(part, dict) for item in part.items())
            if target.name.endswith(_JOBLIB_ARRAY):
                self.stack[-1] = self._joblib_array(target)

    def load_bytearray8(self) -> None:
        self.stack.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch[pickle.BUILD[0]] = load_build
    dispatch[pickle.BYTEARRAY8[0]] = load_bytearray8

    def _joblib_array(self, header: StandIn) -> np.ndarray:
        """joblib writes an array's bytes into the stream, right after its description."""
        source, dtype, shape = self.source, header["dtype"], header["shape"]
        if dtype.real.hasobject:
            return type(self)(source.file, source.limit).load()
        if header.get("numpy_array_alignment_bytes"):
            source.read(source.read(1)[0])
        size = math.prod(map(int, shape)) * dtype.real.itemsize
        return _array(source.read(size), dtype, shape, header["order"])
