"""Two processes write and read each other's pages through a client, and check every byte."""

from __future__ import annotations

import ctypes
import faulthandler
import mmap
import os
import random
import time
from collections.abc import Callable, Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

RANK = int(os.environ["JOB_RANK"])
DEADLINE_S = 240
REGION = 24 << 20
# The length of a page, and how many one transfer has. Clients stripe long ones over all rails.
TRANSFERS = [
    (1, 16),
    (4096, 512),
    (8929, 64),
    (65536, 128),
    (1 << 20, 8),
    (16 << 20, 1),
]
NOTIFICATIONS = 100
# An abstract socket, which belongs to the network namespace of this run.
RENDEZVOUS = "\0efa-rs-pages"

Operation = Literal["READ", "WRITE"]


class Page(NamedTuple):
    """Offsets in the initiator's region and in the target's."""

    local: int
    remote: int
    length: int


class Region(Protocol):
    address: int

    def store(self, content: bytes) -> None: ...

    def load(self) -> bytes: ...


class HostRegion:
    def __init__(self) -> None:
        self.memory = mmap.mmap(-1, REGION, flags=mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))

    def store(self, content: bytes) -> None:
        self.memory[:] = content

    def load(self) -> bytes:
        return self.memory[:]


class GpuRegion:
    """Memory of gpu.c's driver, which the CPU can touch only through a second mapping."""

    def __init__(self) -> None:
        functions = sorted(Path("/sys/bus/pci/devices").iterdir())
        gpus = [it for it in functions if (it / "vendor").read_text() == "0x10de\n"]
        os.environ["EFA_TEST_GPU_PCI"] = gpus[0].name
        self.driver, self.view = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        alloc = self.driver.standin_alloc
        alloc.restype = ctypes.c_void_p
        self.address: int = alloc(ctypes.c_size_t(REGION), ctypes.byref(self.view))

    def store(self, content: bytes) -> None:
        ctypes.memmove(self.view, content, REGION)

    def load(self) -> bytes:
        if copies := self.driver.standin_copies():
            raise AssertionError(f"the provider made {copies} copies through CUDA")
        return ctypes.string_at(self.view, REGION)


class Client(Protocol):
    def name(self) -> bytes:
        """What the peer passes to `connect`."""

    def connect(self, name: bytes, address: int) -> None: ...

    def transfer(self, operation: Operation, pages: Sequence[Page], note: str) -> None:
        """Returns when it is complete. The peer is then notified with `note`."""

    def notifications(self) -> list[str]: ...

    def close(self) -> None: ...


def wait(is_done: Callable[[], object]) -> None:
    while not is_done():
        time.sleep(0.0005)


def meet() -> connection.Connection[object, object]:
    if RANK == 0:
        with connection.Listener(RENDEZVOUS, "AF_UNIX") as listener:
            return listener.accept()
    while True:
        try:
            return connection.Client(RENDEZVOUS, "AF_UNIX")
        except ConnectionRefusedError:
            time.sleep(0.02)


def scatter(length: int, count: int) -> list[Page]:
    """With gaps and in another order at each end, so that no client can merge the pages."""
    places, choose = range(3, REGION - length, length + 61), random.Random(length)
    ends = zip(choose.sample(places, count), choose.sample(places, count), strict=True)
    return [Page(local, remote, length) for local, remote in ends]


def expect(what: str, got: bytes, want: bytes | bytearray) -> None:
    if got != want:
        first = next(at for at in range(REGION) if got[at] != want[at])
        raise AssertionError(f"after {what}, the first wrong byte is at {first}")


class Side:
    def __init__(self, client: Client, region: Region, late_writes: bool) -> None:
        self.client, self.region, self.late_writes = client, region, late_writes
        self.contents = [random.Random(seed).randbytes(REGION) for seed in (0, 1)]
        self.notes: list[str] = []
        self.link = meet()
        self.link.send((client.name(), region.address))
        match self.link.recv():
            case bytes(name), int(address):
                client.connect(name, address)

    def poll(self) -> list[str]:
        self.notes += self.client.notifications()
        return self.notes

    def barrier(self) -> None:
        self.link.send(None)
        while not self.link.poll(0.0005):
            self.poll()
        self.link.recv()

    def transfer(self, initiator: int, operation: Operation, pages: list[Page]) -> None:
        note = f"a {operation} of {len(pages)} x {pages[0].length} by rank {initiator}"
        is_initiator = RANK == initiator
        want, theirs = bytearray(self.contents[RANK]), self.contents[1 - RANK]
        if is_initiator == (operation == "READ"):
            for local, remote, length in pages:
                to, source = (local, remote) if is_initiator else (remote, local)
                want[to : to + length] = theirs[source : source + length]
        self.region.store(self.contents[RANK])
        self.barrier()
        if is_initiator:
            self.client.transfer(operation, pages, note)
        else:
            wait(self.poll)
            wait(lambda: not self.late_writes or self.region.load() == want)
        # At once: a completion or a notification promises that the bytes are there.
        expect(note, self.region.load(), want)
        self.expect_notes([] if is_initiator else [note])

    def notify(self) -> None:
        """Both ranks at once, each with a short write for every notification."""
        notes = [f"note {number}" for number in range(NOTIFICATIONS)]
        for note in notes:
            self.client.transfer("WRITE", [Page(0, 8, 8)], note)
        wait(lambda: len(self.poll()) >= len(notes))
        self.expect_notes(notes)

    def expect_notes(self, want: list[str]) -> None:
        if sorted(self.notes) != sorted(want):
            raise AssertionError(f"the notifications are {self.notes}, not {want}")
        self.notes.clear()
        self.barrier()


def run(
    construct: Callable[[], tuple[Client, Region]], late_writes: bool = False
) -> None:
    """With `late_writes`, a write's bytes may arrive after its notification."""
    faulthandler.dump_traceback_later(DEADLINE_S, exit=True)
    side = Side(*construct(), late_writes)
    for turn, (length, count) in enumerate(TRANSFERS):
        side.transfer(turn % 2, "WRITE", scatter(length, count))
        side.transfer(1 - turn % 2, "READ", scatter(length, count))
    side.notify()
    side.client.close()
    print(f"rank {RANK} checked every page", flush=True)
