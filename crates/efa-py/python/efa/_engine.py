"""The engine and its handles.

A method that may wait blocks with the GIL released, and has a twin for asyncio whose name ends in
`_async`. Timeouts are in seconds. A receive that is cancelled, or interrupted while it
waits, takes no message.
"""

from __future__ import annotations

import asyncio
import atexit
import json
import weakref
from collections.abc import Generator, Iterable
from typing import Any, Self

from efa import _native
from efa._memory import export
from efa._native import Address, Descriptor, Layout, Operation
from efa._waiting import dispatcher, wait

Bytes = bytes | bytearray | memoryview
_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    try:
        for engine in list(_engines):
            engine.close()
    finally:
        _native.prepare_to_exit()
        if dispatcher.cache_info().currsize:
            dispatcher().stop()


def _regions(regions: Regions) -> list[_native.Region]:
    listed = [regions] if isinstance(regions, Region) else list(regions)
    for region in listed:
        if not isinstance(region, Region):
            raise TypeError(f"{type(region).__name__} is no Region: call `register`")
    return [region._native for region in listed]


class Engine:
    """Moves memory between processes over every suitable adapter, with threads of its own.

    A peer that is silent for `peer_timeout` counts as dead. The default is `FI_EFA_PEER_TIMEOUT`.
    """

    def __init__(self, *, peer_timeout: float | None = None) -> None:
        dispatcher()
        self._native = _native.Engine(peer_timeout)
        _engines.add(self)

    @property
    def address(self) -> Address:
        """Where other engines reach this one. A process that restarts has a new one."""
        return self._native.address

    def register(
        self,
        array: object,
        *,
        remote_read: bool = False,
        remote_write: bool = False,
        near: str | int | None = None,
    ) -> Region:
        """Registers a contiguous array without copying it, and keeps it alive until it is closed.

        It needs the buffer protocol, DLPack or `__cuda_array_interface__`. `remote_read` and
        `remote_write` are what peers with a grant may do. It gets the rails that are nearest to its
        GPU or NUMA node, unless `near` is a PCI address, a NUMA node's number or "any".
        """
        operation = self._register(array, remote_read, remote_write, near)
        return Region(self, operation.wait(None))

    async def register_async(
        self,
        array: object,
        *,
        remote_read: bool = False,
        remote_write: bool = False,
        near: str | int | None = None,
    ) -> Region:
        operation = self._register(array, remote_read, remote_write, near)
        return Region(self, await wait(operation))

    def _register(
        self, array: object, reads: bool, writes: bool, near: str | int | None
    ) -> Operation[_native.Region]:
        place = None if near is None else str(near)
        return self._native.register(export(array), reads, writes, place)

    def connect(self, address: Address | bytes | str) -> Peer:
        """Returns the peer at `address`, and starts to connect unless it is connected."""
        if not isinstance(address, Address):
            address = Address(address)
        return Peer(self, self._native.connect(address))

    def recv(self, timeout: float | None = None) -> tuple[Peer, bytes]:
        """Returns the next message or notification of any peer, with its sender."""
        peer, message = self._native.recv().wait(timeout)
        return Peer(self, peer), message

    async def recv_async(self, timeout: float | None = None) -> tuple[Peer, bytes]:
        peer, message = await wait(self._native.recv(), timeout)
        return Peer(self, peer), message

    def scatter(
        self,
        targets: Iterable[Target],
        *,
        immediate: int | None = None,
        notify: Bytes | None = None,
        timeout: float | None = None,
    ) -> Transfer:
        """Starts writes to many peers as one transfer. Each target has a peer, and the first
        arguments of its `write`."""
        return self._start(False, targets, immediate, notify, timeout)

    def gather(
        self,
        targets: Iterable[Target],
        *,
        immediate: int | None = None,
        notify: Bytes | None = None,
        timeout: float | None = None,
    ) -> Transfer:
        """Starts reads from many peers as one transfer."""
        return self._start(True, targets, immediate, notify, timeout)

    def _start(
        self,
        is_read: bool,
        targets: Iterable[Target],
        immediate: int | None,
        notify: Bytes | None,
        timeout: float | None,
    ) -> Transfer:
        listed = [
            (peer._native, _regions(local), remote, layout)
            for peer, local, remote, layout in targets
        ]
        message = None if notify is None else bytes(memoryview(notify))
        started = self._native.start(is_read, listed, immediate, message, timeout)
        return Transfer(self, started)

    def stats(self) -> dict[str, Any]:
        """Returns the counters of each rail and of each living peer."""
        return dict(json.loads(self._native.stats().wait(None)))

    async def stats_async(self) -> dict[str, Any]:
        return dict(json.loads(await wait(self._native.stats())))

    def close(self) -> None:
        """Revokes every grant, finishes what has started, and tells the peers. Exiting does too."""
        self._native.close().wait(None)

    async def close_async(self) -> None:
        await wait(self._native.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close_async()


class Region:
    """A registered array. The program goes on using the array itself."""

    def __init__(self, engine: Engine, native: _native.Region) -> None:
        self._engine, self._native, self._is_closed = engine, native, False

    @property
    def nbytes(self) -> int:
        return self._native.nbytes

    @property
    def rails(self) -> list[str]:
        """The devices that it is registered with."""
        return self._native.rails

    def close(self) -> None:
        """Revokes its grants, waits for its transfers, and lets the array go."""
        if not self._is_closed:
            self._engine._native.deregister(self._native).wait(None)
            self._is_closed = True

    async def close_async(self) -> None:
        if not self._is_closed:
            await wait(self._engine._native.deregister(self._native))
            self._is_closed = True


class Peer:
    """One connection to another engine. Once it is dead it stays so, and `connect` gives a new one."""

    def __init__(self, engine: Engine, native: _native.Peer) -> None:
        self._engine, self._native = engine, native

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Peer) and self._native == other._native

    def __hash__(self) -> int:
        return hash(self._native)

    def __repr__(self) -> str:
        return f"<efa.Peer at {self.address}>"

    @property
    def address(self) -> Address:
        return self._native.address

    def send(self, message: Bytes, timeout: float | None = None) -> None:
        """Sends up to 1 MiB, and waits until the peer's engine has it. After a timeout it may still
        arrive."""
        self._native.send(bytes(memoryview(message))).wait(timeout)

    async def send_async(self, message: Bytes, timeout: float | None = None) -> None:
        await wait(self._native.send(bytes(memoryview(message))), timeout)

    def recv(self, timeout: float | None = None) -> bytes:
        """Returns this peer's next message or notification. It fails once the peer is dead."""
        return self._native.recv().wait(timeout)

    async def recv_async(self, timeout: float | None = None) -> bytes:
        return await wait(self._native.recv(), timeout)

    def grant(self, regions: Regions) -> Grant:
        """Lets this peer access one region or several. That is cheap, so do it for each request."""
        return Grant(self._engine, self._native.grant(_regions(regions)))

    def write(
        self,
        local: Regions,
        remote: Descriptor,
        layout: Layout,
        *,
        immediate: int | None = None,
        notify: Bytes | None = None,
        timeout: float | None = None,
    ) -> Transfer:
        """Starts to write the pages of each local region to the descriptor's in the same position.

        The peer counts the pages under `immediate`, and gets `notify` as a message once all have
        landed. After `timeout` the transfer is cancelled.
        """
        targets = [(self, local, remote, layout)]
        return self._engine._start(False, targets, immediate, notify, timeout)

    def read(
        self,
        local: Regions,
        remote: Descriptor,
        layout: Layout,
        *,
        immediate: int | None = None,
        notify: Bytes | None = None,
        timeout: float | None = None,
    ) -> Transfer:
        """Starts the same in the other direction."""
        targets = [(self, local, remote, layout)]
        return self._engine._start(True, targets, immediate, notify, timeout)

    def revoke_all(self) -> None:
        """Revokes all the grants that this peer has. It stays connected."""
        self._native.revoke_all().wait(None)

    async def revoke_all_async(self) -> None:
        await wait(self._native.revoke_all())

    def evict(self) -> None:
        """Ends the connection without the peer's help. On return it can touch no memory here."""
        self._native.evict().wait(None)

    async def evict_async(self) -> None:
        await wait(self._native.evict())

    @property
    def failure(self) -> Exception | None:
        """Why the peer is dead, if it is."""
        return self._native.failure()

    def dead(self, timeout: float | None = None) -> Exception:
        """Waits until the peer has died, closed or been evicted, and returns which."""
        return self._native.dead().wait(timeout)

    async def dead_async(self, timeout: float | None = None) -> Exception:
        return await wait(self._native.dead(), timeout)


class Grant:
    """One peer's access to some regions. It ends with `revoke`, with its `with` block, or when
    nothing refers to it."""

    def __init__(self, engine: Engine, native: _native.Grant) -> None:
        self._engine, self._native = engine, native

    @property
    def descriptor(self) -> Descriptor:
        """What the peer needs for its transfers."""
        return self._native.descriptor

    def landed(self, immediate: int, pages: int, timeout: float | None = None) -> None:
        """Waits until transfers with `immediate` have moved this many pages, and subtracts them.

        A page counts for each region. If this fails, pages may still land until the grant is revoked.
        """
        self._native.landed(immediate, pages).wait(timeout)

    async def landed_async(
        self, immediate: int, pages: int, timeout: float | None = None
    ) -> None:
        await wait(self._native.landed(immediate, pages), timeout)

    def revoke(self) -> None:
        """Stops the peer's transfers under this grant. On return no byte can land any more."""
        self._native.revoke().wait(None)

    async def revoke_async(self) -> None:
        await wait(self._native.revoke())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.revoke()
        except KeyboardInterrupt:
            self.__exit__()  # What follows the block may use the pages.
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.revoke_async()
        except asyncio.CancelledError:
            await self.__aexit__()
            raise


class Transfer:
    """A transfer that has started, and goes on even if nothing refers to it. `wait` for it, or
    `await` it. After a failure its memory is free once it has `drained`."""

    def __init__(self, engine: Engine, native: _native.Transfer) -> None:
        self._engine, self._native = engine, native

    def done(self) -> bool:
        """Whether it has succeeded or failed."""
        return self._native.done()

    def wait(self, timeout: float | None = None) -> None:
        """Waits for success. The transfer goes on after this timeout, and after Ctrl-C."""
        self._native.wait().wait(timeout)

    def __await__(self) -> Generator[Any, None, None]:
        """Cancelling a task while it awaits the transfer cancels that too."""
        try:
            yield from wait(self._native.wait()).__await__()
        except asyncio.CancelledError:
            self.cancel()
            raise

    def cancel(self) -> None:
        """Posts no more of it, and fails it with `Cancelled` unless it is done."""
        self._native.cancel()

    def drained(self, timeout: float | None = None) -> None:
        """Waits until it is done, and touches no memory any more."""
        self._native.drained().wait(timeout)

    async def drained_async(self, timeout: float | None = None) -> None:
        await wait(self._native.drained(), timeout)


Regions = Region | Iterable[Region]
Target = tuple[Peer, Regions, Descriptor, Layout]
