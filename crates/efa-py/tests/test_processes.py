"""Workers that hang, die, fork and exit."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import efa
import numpy as np
import pytest

PRELUDE = """
import sys, efa, numpy as np
engine = efa.Engine()
peer = engine.connect(sys.argv[1])
"""
WRITER = """
ones = engine.register(np.ones(1 << 20))
peer.send(b"ready")
theirs = efa.Descriptor(peer.recv(60))
try:
    while True:
        peer.write(ones, theirs, efa.Layout.whole(ones.nbytes), immediate=1).wait(60)
except efa.PeerError:
    sys.exit(3)
"""


@pytest.fixture
def start(pair):
    started = []

    def start(code):
        command = [sys.executable, "-c", PRELUDE + code, str(pair.a.address)]
        started.append(subprocess.Popen(command))
        return started[-1], *pair.a.recv(60)

    yield start
    for process in started:
        process.kill()
        process.wait()


def start_writer(pair, start):
    process, peer, _ = start(WRITER)
    cache = np.zeros(1 << 20)
    grant = peer.grant(pair.a.register(cache, remote_write=True))
    peer.send(bytes(grant.descriptor))
    grant.landed(1, 2, 60)
    return process, peer, grant, cache


def test_a_death_fails_the_wait_for_its_pages_and_is_a_warning(pair, start, caplog):
    process, peer, grant, _ = start_writer(pair, start)
    process.kill()
    with pytest.raises(efa.PeerError):
        grant.landed(2, 1, 60)
    grant.revoke()
    assert isinstance(peer.failure, efa.PeerError)
    assert pair.a.stats()["peers_lost"] == 1
    deadline = time.monotonic() + 60
    while "lost a peer" not in caplog.text:
        assert time.monotonic() < deadline
        time.sleep(0.01)


async def cancel_at_the_end_of_its_block(grant):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05), grant:
            pass


@pytest.mark.parametrize("how", ["evict", "revoke", "cancel"])
def test_a_hung_writer_writes_no_more_when_it_wakes(pair, start, how):
    process, peer, grant, cache = start_writer(pair, start)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    if how == "cancel":
        asyncio.run(cancel_at_the_end_of_its_block(grant))
    else:
        peer.evict() if how == "evict" else grant.revoke()
    cache[:] = 0
    process.send_signal(signal.SIGCONT)
    assert process.wait(60) == 3
    assert not cache.any()


def test_transfers_to_a_hung_worker_time_out_and_are_cancelled(pair, start):
    process, peer, theirs = start("""
grant = peer.grant(engine.register(np.zeros(1 << 16), remote_write=True))
peer.send(bytes(grant.descriptor))
peer.dead(60)
""")
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    ours = pair.a.register(np.ones(1 << 16))
    write = ours, efa.Descriptor(theirs), efa.Layout.whole(ours.nbytes)
    late = peer.write(*write, immediate=1, timeout=0.05)
    cancelled, evicted = (peer.write(*write, immediate=1) for _ in range(2))
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(cancelled, 0.1))
    assert not evicted.done()
    peer.evict()
    causes = [efa.Timeout, efa.Cancelled, efa.PeerError]
    for transfer, cause in zip([late, cancelled, evicted], causes, strict=True):
        transfer.drained(0)
        with pytest.raises(cause):
            transfer.wait(0)


def test_exiting_finishes_what_has_started(pair, start):
    process, peer, _ = start("""
import contextlib, threading
def spin(other):
    while True:
        with contextlib.suppress(efa.Error):
            other.stats(), other.recv(0.01)
threading.Thread(target=spin, args=[efa.Engine()], daemon=True).start()
ones = engine.register(np.ones(1 << 20))
peer.send(b"ready")
peer.write(ones, efa.Descriptor(peer.recv(60)), efa.Layout.whole(8 << 20), notify=b"all")
""")
    cache = np.zeros(1 << 20)
    with peer.grant(pair.a.register(cache, remote_write=True)) as grant:
        peer.send(bytes(grant.descriptor))
        assert peer.recv(60) == b"all" and cache.all()
    assert process.wait(60) == 0 and "has closed" in str(peer.dead(60))


def test_a_forked_child_gets_errors_and_harms_nothing(pair, start):
    process, peer, _ = start("""
import asyncio, os, warnings
warnings.simplefilter("ignore", DeprecationWarning)
region = engine.register(np.ones(8), remote_read=True)
grant = peer.grant(region)
peer.send(b"before")
if os.fork() == 0:
    for call in [engine.recv, engine.stats, region.close, lambda: grant.landed(1, 1)]:
        try:
            call()
        except efa.Invalid as error:
            assert "forked" in str(error)
        else:
            sys.exit(1)
    sys.exit(0)
peer.send(bytes([os.wait()[1] != 0]) + bytes(grant.descriptor))
peer.recv(60)
""")
    message, values = peer.recv(60), np.zeros(8)
    read = pair.a.register(values), efa.Descriptor(message[1:]), efa.Layout.whole(64)
    peer.read(*read, notify=b"done").wait(60)
    assert (message[0], values.all(), process.wait(60)) == (0, True, 0)
