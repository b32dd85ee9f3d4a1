"""Transfers, messages and waits, within one process."""

import asyncio
import math
import os
import pickle
import signal
import threading

import efa
import numpy as np
import pytest


def test_names_survive_pickle_bytes_and_text(pair):
    regions = [pair.b.register(bytearray(it), remote_write=True) for it in (1, 2, 3)]
    descriptor = pair.to_a.grant(regions).descriptor.select(1, 3)
    assert (descriptor.sizes, descriptor.select(1).sizes) == ([2, 3], [3])
    for name in [pair.a.address, descriptor]:
        forms = [bytes(name), bytearray(bytes(name)), f" {str(name).upper()}\n"]
        assert [type(name)(form) for form in forms] == [name] * 3
        assert pickle.loads(pickle.dumps(name)) == name
        for damaged in [b"", bytes(name)[:-1], "nonsense"]:
            with pytest.raises(efa.Invalid):
                type(name)(damaged)
    assert pair.b.connect(str(pair.a.address)) == pair.to_a != pair.to_b


def test_strided_pages_scatter_and_gather(pair):
    with efa.Engine() as third:
        source = np.arange(2 * 4 * 6, dtype="u1").reshape(2, 4, 6)
        ours, targets = pair.a.register(source), np.zeros((2, 2, 3, 2), "u1")
        grants, writes = [], []
        for index, engine in enumerate([pair.b, third]):
            region = engine.register(
                targets[index], remote_read=True, remote_write=True
            )
            grants.append(engine.connect(pair.a.address).grant(region))
            layout = efa.Layout.pages(2, np.array([3, 0]), (0, 2), local_stride=6)
            layout = layout.offset(local=2 * index).repeat(2, 24, 6)
            peer = pair.a.connect(engine.address)
            writes.append((peer, ours, grants[-1].descriptor, layout))
        pair.a.scatter(writes, immediate=5, notify=b"written").wait(60)
        for index, engine in enumerate([pair.b, third]):
            grants[index].landed(5, 4, timeout=0)
            assert engine.recv(60)[1] == b"written"
            expected = source[:, [3, 0], 2 * index : 2 * index + 2]
            np.testing.assert_array_equal(targets[index][:, [0, 2]], expected)

        targets[:] = 255
        pair.a.gather(writes, notify=b"read").wait(60)
        assert (source[:, [3, 0], :4] == 255).all() and (source == 255).sum() == 16
        assert pair.to_a.recv(60) == b"read"
        assert sum(rail["bytes_read"] for rail in pair.a.stats()["rails"]) == 16


def test_failures_have_their_own_classes(pair):
    ours = pair.a.register(bytearray(8))
    theirs = pair.b.register(bytearray(8), remote_write=True)
    grant, whole = pair.to_a.grant(theirs), efa.Layout.whole(8)
    for wait in [pair.a.recv, pair.to_b.dead, lambda it: grant.landed(1, 1, it)]:
        with pytest.raises(TimeoutError):
            wait(0.01)
        for impossible in [-1, math.nan]:
            with pytest.raises(efa.Invalid, match="timeout"):
                wait(impossible)
    for local, remote, cause in [
        ([-1], [0], "-1 is no page"),
        ([0.5], [0], "0.5 is no page"),
        (np.array([True]), [0], "True is no page"),
        ([0], [], "1 local pages and 0"),
        (range(2**40), [0], "at most"),
        ([1], [0], "beyond"),
    ]:
        with pytest.raises(ValueError, match=cause):
            pair.to_b.write(ours, grant.descriptor, efa.Layout.pages(8, local, remote))
    with pytest.raises(TypeError, match="call `register`"):
        pair.to_b.write(np.zeros(8), grant.descriptor, whole)
    with pytest.raises(TypeError):
        pair.to_b.send(5)
    with pytest.raises(efa.Invalid, match="gpu0"):
        pair.a.register(bytearray(8), near="gpu0")
    grant.revoke()
    with pytest.raises(efa.Revoked):
        pair.to_b.write(ours, grant.descriptor, whole).wait(math.inf)
    pair.b.close()
    with pytest.raises(ConnectionError, match="has closed"):
        pair.to_b.recv(60)
    with pytest.raises(efa.Invalid, match="closed"):
        pair.b.recv()


def test_a_wait_releases_the_gil_and_ctrl_c_ends_it(pair):
    threading.Timer(0.05, pair.to_b.send, [b"from a thread"]).start()
    assert pair.to_a.recv(60) == b"from a thread"

    def interrupt():
        os.kill(os.getpid(), signal.SIGINT)
        pair.to_b.send(b"next")

    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, interrupt).start()
        pair.to_a.recv(60)
    assert pair.to_a.recv(60) == b"next"


def test_cancelled_tasks_lose_no_message(pair):
    async def main():
        async def send():
            for number in range(200):
                await pair.to_b.send_async(bytes([number]))

        sender, received = asyncio.create_task(send()), []
        while len(received) < 200:
            task = asyncio.create_task(pair.b.recv_async())
            await asyncio.sleep(0 if len(received) % 2 else 0.0001)
            if task.cancel():
                await asyncio.wait([task])
            if not task.cancelled():
                received += task.result()[1]
        await sender
        with pytest.raises(efa.Timeout):
            await pair.to_a.recv_async(0.01)
        return received

    assert asyncio.run(asyncio.wait_for(main(), 60)) == list(range(200))


def test_many_tasks_transfer_at_once(pair):
    source, target = np.arange(100_000), np.zeros(100_000, int)

    async def main():
        ours = await pair.a.register_async(source)
        theirs = await pair.b.register_async(target, remote_write=True)

        async def request(page):
            async with pair.to_a.grant(theirs) as grant:
                layout = efa.Layout.pages(8000, [page], [page])
                write = pair.to_b.write(ours, grant.descriptor, layout, immediate=1)
                await asyncio.gather(write, grant.landed_async(1, 1))

        await asyncio.gather(*map(request, range(100)))
        await theirs.close_async()

    asyncio.run(asyncio.wait_for(main(), 60))
    np.testing.assert_array_equal(target, source)


def test_closing_under_busy_threads_only_raises(pair):
    ours = pair.a.register(np.ones(1 << 16))
    theirs = pair.b.register(np.zeros(1 << 16), remote_write=True)
    grant, causes = pair.to_a.grant(theirs), []

    def write():
        try:
            while True:
                layout = efa.Layout.whole(ours.nbytes)
                pair.to_b.write(ours, grant.descriptor, layout, immediate=1).wait(60)
        except efa.Error as error:
            causes.append(error)

    threads = [threading.Thread(target=write, daemon=True) for _ in range(4)]
    [thread.start() for thread in threads]
    grant.landed(1, 20, 60)
    theirs.close()
    pair.a.close()
    ours.close()
    [thread.join(60) for thread in threads]
    assert len(causes) == 4 and not any(isinstance(it, efa.Timeout) for it in causes)
