"""Element types, and the codes that MXNet's files give them."""

from typing import Any, TypeAlias

import numpy as np

from remx.errors import DTypeError

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
uint8: DType = np.dtype(np.uint8)
uint32: DType = np.dtype(np.uint32)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
float16: DType = np.dtype(np.float16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)

_NAMES_BY_CODE = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64"),
    *("bool", "int16", "uint16", "uint32", "uint64", "bfloat16"),
)
_NUMPY_TYPES = frozenset(np.dtype(name) for name in _NAMES_BY_CODE if name != "bfloat16")


def as_dtype(value: Any) -> DType:
    """Return the element type that a name, a Python or NumPy type, or a dtype stands for."""
    if isinstance(value, str) and value == "bfloat16":
        import ml_dtypes

        value = ml_dtypes.bfloat16
    try:
        dtype: DType = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{value!r} is not an element type") from None
    if dtype in _NUMPY_TYPES or dtype.name == "bfloat16":
        return dtype
    if dtype.names == ("bfloat16",):  # MXNet's own spelling: a record that holds one uint16
        return as_dtype("bfloat16")
    raise DTypeError(f"arrays cannot hold {dtype}; the element types are {', '.join(_NAMES_BY_CODE)}")


def to_code(dtype: Any) -> int:
    """Return the number that stands for `dtype` in files."""
    return _NAMES_BY_CODE.index(as_dtype(dtype).name)


def from_code(code: int) -> DType:
    """Return the element type that a number in a file stands for."""
    if not 0 <= code < len(_NAMES_BY_CODE):
        raise DTypeError(f"{code} is not the code of an element type")
    return as_dtype(_NAMES_BY_CODE[code])


def is_byte(dtype: DType) -> bool:
    """Say whether `dtype` is int8 or uint8."""
    return dtype.char in "bB"


def is_float(dtype: DType) -> bool:
    """Say whether `dtype` is a floating-point type, bfloat16 included."""
    return dtype.kind not in "iub"


def widened(dtype: DType) -> DType:
    """Return the type in which sums of `dtype` are kept: float32 for the half-width floats, else `dtype` itself."""
    return float32 if dtype.itemsize == 2 and is_float(dtype) else dtype
