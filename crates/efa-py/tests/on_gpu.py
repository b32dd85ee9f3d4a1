"""GPU memory. It needs the stand-in for libcuda, so pytest runs this file only if it is named."""

import ctypes
import os
from pathlib import Path

import efa
import numpy as np
import pytest

SIZE = 4 << 20
driver = ctypes.CDLL("libcuda.so.1")
driver.standin_alloc.restype = ctypes.c_void_p
FUNCTIONS = sorted(Path("/sys/bus/pci/devices").glob("0efa:*"))
GPUS = [it.name for it in FUNCTIONS if (it / "vendor").read_text() == "0x10de\n"]


class GpuArray:
    """The processor can touch its memory only through `view`."""

    def __init__(self):
        view = ctypes.c_void_p()
        address = driver.standin_alloc(ctypes.c_size_t(SIZE), ctypes.byref(view))
        self.view = np.frombuffer((ctypes.c_char * SIZE).from_address(view.value), "u4")
        self.__cuda_array_interface__ = {
            "data": (address, False),
            "shape": (2, SIZE // 8),
            "strides": (SIZE // 2, 4),
            "typestr": "<u4",
            "version": 3,
        }


@pytest.mark.parametrize("is_read", [False, True])
def test_it_moves_and_an_adapter_needs_no_copy(pair, is_read):
    source, target = GpuArray(), GpuArray()
    source.view[:] = np.arange(SIZE // 4)
    before = driver.standin_copies()
    os.environ["EFA_TEST_GPU_PCI"] = GPUS[0] if GPUS else ""
    pair.copy(source, target, is_read)
    np.testing.assert_array_equal(target.view, np.arange(SIZE // 4))
    assert (driver.standin_copies() == before) == bool(GPUS)


def test_each_gpu_gets_the_rails_beside_it():
    array, rails = GpuArray(), []
    with efa.Engine() as engine:
        for gpu in GPUS:
            os.environ["EFA_TEST_GPU_PCI"] = gpu
            rails.append(engine.register(array).rails)
        assert all(len(near) == 4 for near in rails)
        assert len({rail for near in rails for rail in near}) == 4 * len(GPUS)
        assert len(engine.register(array, near=" Any").rails) == (4 * len(GPUS) or 1)


def test_a_shape_beyond_the_allocation_is_refused(pair):
    array = GpuArray()
    array.__cuda_array_interface__ |= {"shape": (1 << 34,), "strides": None}
    with pytest.raises(efa.DeviceError, match="CUDA"):
        pair.a.register(array)
