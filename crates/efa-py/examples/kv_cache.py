"""A prefill and a decode process move a paged KV cache that NumPy has allocated.

The decode side starts the other, grants it the cache, and checks what lands.
"""

import asyncio
import multiprocessing

import efa
import numpy as np
from numpy.typing import NDArray

LAYERS, PAGES, VALUES = 8, 256, 2048  # pages of a layer, and values of a page
PAGE_BYTES = VALUES * 4
SLOTS = np.arange(PAGES) * 37 % PAGES  # where the decode side keeps each page
REQUEST, TIMEOUT = 42, 60


def content(layer: int) -> NDArray[np.float32]:
    """What the model has computed for a layer."""
    return np.random.default_rng(layer).random((PAGES, VALUES), dtype=np.float32)


def prefill(decoder: efa.Address) -> None:
    """This side blocks."""
    with efa.Engine() as engine:
        layers = [engine.register(content(layer)) for layer in range(LAYERS)]
        peer = engine.connect(decoder)
        peer.send(b"ready")
        theirs = efa.Descriptor(peer.recv(TIMEOUT))

        pages = efa.Layout.pages(PAGE_BYTES, local=np.arange(PAGES), remote=SLOTS)
        peer.write(layers, theirs, pages, immediate=REQUEST, timeout=TIMEOUT).wait()
        for rail in engine.stats()["rails"]:
            print(f"prefill: {rail['device']} carried {rail['bytes_written']} bytes")


async def decode() -> None:
    """This side uses asyncio."""
    cache = np.zeros((LAYERS, PAGES, VALUES), dtype=np.float32)
    async with efa.Engine() as engine:
        layers = [await engine.register_async(it, remote_write=True) for it in cache]
        context = multiprocessing.get_context("spawn")
        worker = context.Process(target=prefill, args=[engine.address])
        worker.start()
        peer, _ = await engine.recv_async(TIMEOUT)

        # Even after a failure, nothing can land once this block has ended.
        async with peer.grant(layers) as grant:
            await peer.send_async(bytes(grant.descriptor))
            await grant.landed_async(REQUEST, LAYERS * PAGES, TIMEOUT)

    for layer in range(LAYERS):
        np.testing.assert_array_equal(cache[layer, SLOTS], content(layer))
    print(f"decode: all {cache.nbytes} bytes are right")
    await asyncio.to_thread(worker.join, TIMEOUT)
    if worker.exitcode != 0:
        raise SystemExit(f"prefill failed with {worker.exitcode}")


if __name__ == "__main__":
    asyncio.run(decode())
