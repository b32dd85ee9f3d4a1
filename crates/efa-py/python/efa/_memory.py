"""Finding the memory of an object."""

import sys
from typing import Any

from efa import _native
from efa._errors import Invalid


def export(array: Any) -> _native.Export:
    torch = sys.modules.get("torch")
    try:
        if torch is not None and isinstance(array, torch.Tensor):
            array = _hold_storage(array, torch.uint8)
        # A cast would hide that the bytes are references to objects.
        base = array.obj if isinstance(array, memoryview) else None
        if getattr(getattr(base, "dtype", None), "hasobject", False):
            raise Invalid("the buffer holds objects, which cannot be transferred")
        return _export(array)
    except Invalid:
        raise
    except (BufferError, RuntimeError, ValueError) as error:
        raise Invalid(f"the array does not share its memory: {error}") from error


def _hold_storage(tensor: Any, byte: object) -> Any:
    # The tensor itself can be given other storage, which this one cannot.
    tensor = tensor.detach()
    end = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
    if end > tensor.untyped_storage().nbytes():
        raise Invalid("the tensor is not contiguous, or is larger than its storage")
    if tensor.device.type == "cpu" and tensor.numel() > 0:
        # From here on torch refuses to resize the storage, which would free it.
        tensor.as_strided((1,), (1,)).view(byte).numpy()
    return tensor


def _export(array: Any) -> _native.Export:
    if (buffer := _native.from_buffer(array)) is not None:
        return buffer
    if hasattr(array, "__dlpack__"):
        try:
            capsule = array.__dlpack__(max_version=(1, 0), copy=False)
        except TypeError:  # DLPack before 1.0
            capsule = array.__dlpack__()
        return _native.from_dlpack(capsule)
    if (fields := getattr(array, "__cuda_array_interface__", None)) is not None:
        try:
            data, shape, kind = fields["data"], fields["shape"], fields["typestr"]
            size = int(kind[2:].partition("[")[0])
            return _native.cuda_array(array, data, size, shape, fields.get("strides"))
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise Invalid(f"`__cuda_array_interface__` is unusable: {error}") from error
    raise TypeError(
        f"{type(array).__name__} has neither the buffer protocol, nor DLPack, "
        "nor `__cuda_array_interface__`"
    )
