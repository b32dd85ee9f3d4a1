"""What can be registered, and for how long it is kept."""

import array
import ctypes
import gc
import mmap
import time
import weakref

import efa
import numpy as np
import pytest


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDlpack(OnlyDlpack):
    def __dlpack__(self):
        return self.array.__dlpack__()


class CudaArray:
    def __init__(self, **fields):
        self.__cuda_array_interface__ = {"typestr": "<f4", "version": 3, **fields}


@pytest.mark.parametrize("is_read", [False, True])
@pytest.mark.parametrize("wrap", [lambda it: it, OnlyDlpack, OldDlpack])
@pytest.mark.parametrize("order", "CF")
def test_arrays_move_in_place(pair, wrap, is_read, order):
    source = np.random.default_rng(1).random((300, 500)).copy(order)
    target = np.zeros_like(source)
    pair.copy(wrap(source), wrap(target), is_read)
    np.testing.assert_array_equal(target, source)


def test_the_standard_librarys_buffers_work(pair):
    targets = [bytearray(8), mmap.mmap(-1, 8), array.array("d", [0])]
    for target in [*targets, (ctypes.c_int * 2)(), np.zeros(1, [("Op", "u8")])]:
        pair.copy(b"12345678", target)
        assert bytes(target) == b"12345678"


@pytest.mark.parametrize("wrap", [lambda it: it, OnlyDlpack, OldDlpack])
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_region_keeps_its_array_and_then_lets_it_go(pair, wrap, is_closed):
    values = np.ones(1 << 20)
    alive, region = weakref.ref(values), pair.a.register(wrap(values))
    del values
    gc.collect()
    assert alive() is not None
    region = region.close() if is_closed else None
    deadline = time.monotonic() + (0 if is_closed else 60)
    while alive() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert alive() is None


def test_registered_memory_cannot_be_freed(pair):
    values, mapping = bytearray(100), mmap.mmap(-1, 100)
    view = memoryview(values)
    regions = [pair.a.register(it, remote_write=True) for it in (view, mapping)]
    for free in [values.clear, view.release, mapping.close]:
        with pytest.raises(BufferError):
            free()
    regions[1].close()
    regions[1].close()
    mapping.close()


@pytest.mark.parametrize(
    ("unusable", "cause"),
    [
        (np.zeros((4, 4))[:, 0], "not contiguous"),
        (OnlyDlpack(np.zeros((4, 4))[:, :2]), "not contiguous"),
        (OnlyDlpack(np.zeros(4)[::-1]), "not contiguous"),
        (np.array([None, None]), "holds objects"),
        (np.zeros(2, [("a", "i4"), ("b", "O")]), "holds objects"),
        (memoryview(np.array([None])).cast("B"), "holds objects"),
        (np.zeros(2, "datetime64[s]"), "does not share"),
        ((ctypes.c_char_p * 2)(), "pointers"),
        (OnlyDlpack(np.array([None])), "does not share"),
        (b"", "at least one byte"),
        (b"constant", "read-only"),
        (OnlyDlpack(np.frombuffer(b"constant", "u1")), "read-only"),
        (CudaArray(shape=(2,)), "data"),
        (CudaArray(shape=(-1,), data=(8, False)), "impossible"),
        (CudaArray(shape=(2,), strides=(8,), data=(8, False)), "not contiguous"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_unusable_memory_is_refused(pair, unusable, cause):
    with pytest.raises(efa.Invalid, match=cause):
        pair.a.register(unusable, remote_write=True)


def test_a_made_up_pointer_or_capsule_is_refused(pair):
    host = np.zeros(2)
    for address in [8, host.ctypes.data, 2**64 - 4]:
        with pytest.raises(efa.Error, match="CUDA|not a range"):
            pair.a.register(CudaArray(shape=(2,), data=(address, False)))
    with pytest.raises(TypeError, match="neither the buffer protocol"):
        pair.a.register([1, 2])
    capsule, repeats = host.__dlpack__(), OnlyDlpack(None)
    repeats.__dlpack__ = lambda **_: capsule
    pair.a.register(repeats)
    with pytest.raises(efa.Invalid, match="no unused tensor"):
        pair.a.register(repeats)


def test_read_only_memory_is_never_filled(pair):
    with pytest.raises(efa.Invalid, match="read-only"):
        pair.copy(bytearray(b"changed!"), b"constant", is_read=True)
