"""An MPI program for four ranks that checks every value. docs/testing.md says how to run it."""

from __future__ import annotations

import faulthandler
import sys
from array import array
from collections.abc import Iterator
from contextlib import contextmanager

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE
OTHERS = [rank for rank in range(SIZE) if rank != RANK]
DEADLINE_S = 150

# In numbers of 8 bytes: an inject, one packet, medium, long, and 4 MiB.
COUNTS = [1, 1000, 5000, 40_001, 1 << 19]
INCREMENTS = 10


def series(seed: int, count: int, step: int = 1) -> array[int]:
    """Seeds and steps add up as the series do, so that any rank can work out a sum."""
    return array("q", range(seed << 32, (seed << 32) + count * step, step))


def total(ranks: range, count: int) -> array[int]:
    """The sum of `series(rank, count)` over the ranks."""
    return series(sum(ranks), count, len(ranks))


def blank(count: int) -> array[int]:
    return array("q", [-1]) * count


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        raise AssertionError(f"rank {RANK}: {what} is {got!r:.200}, not {want!r:.200}")


def ring() -> None:
    for count in [0, *COUNTS]:
        got = blank(count)
        WORLD.Sendrecv(series(RANK, count), RIGHT, 1, got, LEFT, 1)
        expect(f"a message of {count}", got, series(LEFT, count))
        sent = WORLD.Issend(series(RANK + SIZE, count), LEFT, 2)
        WORLD.Recv(got, RIGHT, 2)
        sent.Wait()
        expect(f"a synchronous message of {count}", got, series(RIGHT + SIZE, count))


def send_to_all(counts: list[int]) -> list[MPI.Request]:
    """The tag of a message is its place in `counts`."""
    return [
        WORLD.Isend(series(RANK, count), to, tag)
        for tag, count in enumerate(counts)
        for to in OTHERS
    ]


def wildcards() -> None:
    counts, status = COUNTS[-2::-1] * 2, MPI.Status()
    sends = send_to_all(counts)
    tags: dict[int, list[int]] = {rank: [] for rank in OTHERS}
    for _ in sends:
        got = blank(max(counts))
        WORLD.Recv(got, MPI.ANY_SOURCE, MPI.ANY_TAG, status)
        count = status.Get_count(MPI.INT64_T)
        want = series(status.source, counts[status.tag])
        expect("a wildcard message", got[:count], want)
        expect("the room after it", got[count:], blank(len(got) - count))
        tags[status.source].append(status.tag)
    expect("the order", list(tags.values()), [list(range(len(counts)))] * len(OTHERS))
    MPI.Request.Waitall(sends)


def probes() -> None:
    counts, status = COUNTS[:-1], MPI.Status()
    sends = send_to_all(counts)
    for tag, count in reversed(list(enumerate(counts))):
        WORLD.Probe(LEFT, tag, status)
        expect("a probed length", status.Get_count(MPI.INT64_T), count)
        claims = {}
        for _ in OTHERS:
            message = WORLD.Mprobe(MPI.ANY_SOURCE, tag, status)
            claims[status.source] = message
        expect("the claimed senders", sorted(claims), OTHERS)
        expect("a probe after the claims", WORLD.Iprobe(MPI.ANY_SOURCE, tag), False)
        for source, message in claims.items():
            got = blank(count)
            message.Recv(got)
            expect("a claimed message", got, series(source, count))
    MPI.Request.Waitall(sends)


def cancel() -> None:
    status = MPI.Status()
    for source in [LEFT, MPI.ANY_SOURCE]:
        spared, got = blank(4), blank(4)
        receive = WORLD.Irecv(spared, source, 3)
        receive.Cancel()
        receive.Wait(status)
        expect("being cancelled", status.Is_cancelled(), True)
        WORLD.Barrier()
        WORLD.Sendrecv(series(RANK, 4), RIGHT, 3, got, source, 3)
        expect("what follows a cancel", (got, spared), (series(LEFT, 4), blank(4)))
        WORLD.Barrier()


def collectives() -> None:
    for turn, count in enumerate(COUNTS):
        root, mine = turn % SIZE, series(RANK, count)
        got = mine[:]
        WORLD.Bcast(got, root)
        expect(f"Bcast of {count}", got, series(root, count))
        WORLD.Allreduce(mine, got, MPI.SUM)
        expect(f"Allreduce of {count}", got, total(range(SIZE), count))
        WORLD.Iscan(mine, got, MPI.SUM).Wait()
        expect(f"Iscan of {count}", got, total(range(RANK + 1), count))

        share = -(-count // SIZE)
        got, gathered, swapped = blank(share * SIZE), blank(0), blank(0)
        for rank in range(SIZE):
            theirs = series(rank, share * SIZE)
            gathered += theirs[:share]
            swapped += theirs[RANK * share :][:share]
        WORLD.Allgather(mine[:share], got)
        expect(f"Allgather of {count}", got, gathered)
        WORLD.Alltoall(series(RANK, share * SIZE), got)
        expect(f"Alltoall of {count}", got, swapped)


@contextmanager
def window(memory: array[int], op: str = "sum") -> Iterator[MPI.Win]:
    """Over private memory, which no other rank can map."""
    # Without these MPICH sends its atomics as messages.
    hints = MPI.Info.Create(
        {"disable_shm_accumulate": "true", "which_accumulate_ops": op}
    )
    win = MPI.Win.Create(memory, memory.itemsize, hints, WORLD)
    yield win
    win.Free()
    hints.Free()


def put_and_get() -> None:
    memory = blank(max(COUNTS) + 2)
    with window(memory) as win:
        for count in COUNTS:
            mine, got = series(RANK + count, count), blank(count)
            win.Fence()
            win.Put(mine, RIGHT, 1)
            win.Fence()
            want = blank(1) + series(LEFT + count, count) + blank(1)
            expect(f"Put of {count}", memory[: count + 2], want)
            win.Get(got, LEFT, 1)
            win.Fence()
            expect(f"Get of {count}", got, series((LEFT - 1) % SIZE + count, count))


def accumulate() -> None:
    for count in COUNTS[:-1]:
        memory, mine, old = series(RANK, count), series(RANK, count), blank(count)
        with window(memory) as win:
            win.Fence()
            for rank in OTHERS:
                win.Accumulate(mine, rank, op=MPI.SUM)
            win.Fence()
            expect(f"Accumulate of {count}", memory, total(range(SIZE), count))
            win.Fence()
            win.Get_accumulate(mine, old, RIGHT, op=MPI.SUM)
            win.Fence()
            expect(f"Get_accumulate of {count}", old, total(range(SIZE), count))
            want = series(sum(range(SIZE)) + LEFT, count, SIZE + 1)
            expect("what it left", memory, want)


def expect_counted(memory: array[int], mine: list[int]) -> None:
    """All ranks have counted on rank 0, and each number must have gone to exactly one."""
    expect("the numbers", sorted(WORLD.allreduce(mine)), list(range(SIZE * INCREMENTS)))
    expect("the counter", memory[0], SIZE * INCREMENTS * (RANK == 0))


def fetch_and_op() -> None:
    memory, one, old, mine = array("q", [0]), array("q", [1]), blank(1), []
    with window(memory) as win:
        win.Lock_all()
        for _ in range(INCREMENTS):
            win.Fetch_and_op(one, old, 0, op=MPI.SUM)
            win.Flush(0)
            mine.append(old[0])
        win.Unlock_all()
    expect_counted(memory, mine)


def compare_and_swap() -> None:
    memory, guess, old = array("q", [0]), array("q", [0]), blank(1)
    mine: list[int] = []
    with window(memory, "cswap") as win:
        win.Lock_all()
        while len(mine) < INCREMENTS:
            new = array("q", [guess[0] + 1])
            win.Compare_and_swap(new, guess, old, 0)
            win.Flush(0)
            if old == guess:
                mine.append(old[0])
            guess[:] = new if old == guess else old
        win.Unlock_all()
    expect_counted(memory, mine)


def exclusive_lock() -> None:
    """Only the lock keeps these increments apart."""
    memory, value, mine = array("q", [0]), blank(1), []
    with window(memory) as win:
        for _ in range(INCREMENTS):
            win.Lock(0, MPI.LOCK_EXCLUSIVE)
            win.Get(value, 0)
            win.Flush(0)
            mine.append(value[0])
            value[0] += 1
            win.Put(value, 0)
            win.Unlock(0)
    expect_counted(memory, mine)


def main() -> None:
    faulthandler.dump_traceback_later(DEADLINE_S, exit=True)
    expect("the number of ranks", SIZE, 4)
    two_sided = [ring, wildcards, probes, cancel, collectives]
    atomic = [accumulate, fetch_and_op, compare_and_swap]
    parts = [*two_sided, put_and_get, *atomic, exclusive_lock]
    by_name = {part.__name__: part for part in parts}
    for part in [by_name[name] for name in sys.argv[1:]] or parts:
        part()
        WORLD.Barrier()
        if RANK == 0:
            print(f"passed {part.__name__}", flush=True)


main()
