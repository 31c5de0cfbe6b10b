"""Files of `torch.save`, with their tensors as NumPy arrays.

They are pickles, and go through the same allow-list and size limit. Unlike `torch.load` with
`weights_only`, this also reads files that hold NumPy arrays or objects beside their tensors.
"""

import io
from typing import IO, Any, ClassVar
from zipfile import ZipFile

import numpy as np

from irl.errors import InputError
from irl.io.unpickling import ALLOWED, Unpickler
from irl.io.untrusted import SizeLimit

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "torch.DoubleStorage": "<f8",
    "torch.FloatStorage": "<f4",
    "torch.HalfStorage": "<f2",
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
    "torch.ShortStorage": "<i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}


def load_pickle(file: IO[bytes], limit: SizeLimit) -> Any:
    """A pickle, a joblib file, or a torch file from before torch 1.6."""
    content = _TorchUnpickler(file, limit).load()
    if not (isinstance(content, int) and content == _LEGACY_MAGIC):
        return content
    for _ in ("protocol", "system"):
        Unpickler(file, limit).load()
    unpickler = _TorchUnpickler(file, limit)
    content = unpickler.load()
    for key in Unpickler(file, limit).load():
        file.read(8)  # the count of elements, which the pickle gave too
        unpickler.fill(key, file)
    return content


def is_torch_zip(archive: ZipFile) -> bool:
    return any(name.endswith("/data.pkl") for name in archive.namelist())


def load_torch_zip(archive: ZipFile, limit: SizeLimit) -> Any:
    root = archive.namelist()[0].partition("/")[0]
    with archive.open(f"{root}/data.pkl") as file:
        unpickler = _TorchUnpickler(file, limit)
        content = unpickler.load()
    for key in unpickler.storages:
        with archive.open(f"{root}/data/{key}") as file:
            unpickler.fill(key, file)
    return content


def _tensor(storage: np.ndarray, offset: int, shape: Any, strides: Any, *_: Any) -> np.ndarray:
    if not isinstance(storage.base, bytearray | memoryview):
        raise TypeError("a tensor has no storage")
    last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    # NumPy checks this too, but not for an empty buffer.
    if all(shape) and not (min((offset, *shape, *strides)) >= 0 and last < storage.size):
        raise ValueError("a tensor reaches outside its storage")
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, int(offset) * size, [int(n) * size for n in strides])


class _TorchUnpickler(Unpickler):
    """Tensors are views of storages, whose bytes come after the pickle."""

    allowed: ClassVar = ALLOWED | {
        "torch._utils._rebuild_tensor_v2": _tensor,
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    }

    def __init__(self, file: IO[bytes], limit: SizeLimit) -> None:
        super().__init__(file, limit)
        self.storages: dict[str, np.ndarray] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):  # a tensor in an ordinary pickle
            return lambda data: load_pickle(io.BytesIO(data), self.source.limit)
        return super().find_class(module, name)

    def persistent_load(self, saved: Any) -> np.ndarray:
        _, kind, key, _, count = saved[:5]
        if (code := _DTYPES.get(kind.name.replace(".cuda", ""))) is None:
            raise InputError(f"It holds a tensor of the kind {kind.name}. Save it as float32.")
        if key not in self.storages:
            size = int(count) * np.dtype(code).itemsize
            self.source.limit.spend(size)
            # Zeroed pages cost nothing until they are filled.
            self.storages[key] = np.frombuffer(np.zeros(size, np.uint8).data, code)
        return self.storages[key]

    def fill(self, key: str, file: Any) -> None:
        storage = self.storages[key]
        if file.readinto(storage.view(np.uint8)) != storage.nbytes:
            raise EOFError("a tensor ends too early")
