"""`pages.py efa|nixl MILLISECONDS` does what `pages rate` does, from Python on NumPy arrays.

Each library prepares the transfer once. NIXL uses its UCX backend, and its target keeps a progress
thread.
"""

import importlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

PAGES, PAGE = 1024, 32 << 10
SLOTS = np.arange(PAGES) * 37 % PAGES
Pages = NDArray[np.uint64]
Write = Callable[[], None]


class Efa:
    def __init__(self, pages: Pages, is_target: bool) -> None:
        self.efa = importlib.import_module("efa")
        self.engine = self.efa.Engine()
        self.region = self.engine.register(pages, remote_write=is_target)

    def serve(self, pipe: Connection) -> None:
        self.grant = self.engine.connect(pipe.recv()).grant(self.region)
        pipe.send((self.engine.address, self.grant.descriptor))

    def prepare(self, pipe: Connection) -> Write:
        pipe.send(self.engine.address)
        address, theirs = pipe.recv()
        peer = self.engine.connect(address)
        layout = self.efa.Layout.pages(PAGE, range(PAGES), SLOTS)
        return lambda: peer.write(self.region, theirs, layout, timeout=60).wait()


class Nixl:
    def __init__(self, pages: Pages, is_target: bool) -> None:
        nixl: Any = importlib.import_module("nixl_cu12")
        config = nixl.nixl_agent_config(enable_prog_thread=is_target, backends=["UCX"])
        self.agent = nixl.nixl_agent("target" if is_target else "writer", config)
        self.address = pages.ctypes.data
        self.agent.register_memory([(self.address, pages.nbytes, 0, "")], "DRAM")

    def serve(self, pipe: Connection) -> None:
        pipe.send((self.agent.get_agent_metadata(), self.address))

    def prepare(self, pipe: Connection) -> Write:
        name, theirs = pipe.recv()
        local = [(self.address + page * PAGE, PAGE, 0) for page in range(PAGES)]
        remote = [(theirs + int(slot) * PAGE, PAGE, 0) for slot in SLOTS]
        ends = [self.agent.get_xfer_descs(end, "DRAM") for end in (local, remote)]
        handle = self.agent.initialize_xfer(
            "WRITE", *ends, self.agent.add_remote_agent(name)
        )

        def write() -> None:
            state = self.agent.transfer(handle)
            while state == "PROC":
                state = self.agent.check_xfer_state(handle)
            if state != "DONE":
                raise SystemExit("the write has failed")

        return write


def source() -> Pages:
    return np.repeat(np.arange(1, PAGES + 1, dtype=np.uint64), PAGE // 8).reshape(
        PAGES, -1
    )


def serve(library: type[Efa | Nixl], pipe: Connection) -> None:
    cache = np.full((PAGES, PAGE // 8), 0, dtype=np.uint64)
    target = library(cache, is_target=True)
    target.serve(pipe)
    pipe.recv()
    pipe.send(bool((cache[SLOTS] == source()).all()))
    pipe.recv()
    os._exit(0)


def main() -> None:
    library: type[Efa | Nixl] = Efa if sys.argv[1] == "efa" else Nixl
    context, pages = multiprocessing.get_context("spawn"), source()
    pipe, theirs = context.Pipe()
    target = context.Process(target=serve, args=[library, theirs], daemon=True)
    target.start()
    theirs.close()
    write = library(pages, is_target=False).prepare(pipe)
    write()
    end = time.perf_counter() + int(sys.argv[2]) / 1000 * 5 / 4
    samples: list[int] = []
    while time.perf_counter() < end or len(samples) < 5:
        before = time.perf_counter_ns()
        write()
        samples.append(time.perf_counter_ns() - before)
    pipe.send("check")
    if not pipe.recv():
        raise SystemExit("a page is wrong")
    print(f'{{"ns":{statistics.median(samples[len(samples) // 5 :])}}}', flush=True)
    pipe.send("end")
    target.join()
    os._exit(0)  # NIXL can crash while the interpreter ends.


if __name__ == "__main__":
    main()
