"""pages.py through Mooncake's transfer engine, with the protocol `efa`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import pages
from mooncake import engine  # type: ignore[import-not-found]

OPCODES = {"READ": engine.TransferOpcode.Read, "WRITE": engine.TransferOpcode.Write}


def check(what: str, status: int) -> None:
    if status != 0:
        raise AssertionError(f"{what} returned {status}")


class Mooncake:
    def __init__(self, region: pages.Region) -> None:
        self.engine, self.address = engine.TransferEngine(), region.address
        status = self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "efa", "")
        check("initialize", status)
        check(
            "register_memory", self.engine.register_memory(self.address, pages.REGION)
        )

    def name(self) -> bytes:
        return f"127.0.0.1:{self.engine.get_rpc_port()}".encode()

    def connect(self, name: bytes, address: int) -> None:
        self.peer, self.peer_address = name.decode(), address

    def transfer(
        self, operation: pages.Operation, batch: Sequence[pages.Page], note: str
    ) -> None:
        status = self.engine.batch_transfer_sync(
            self.peer,
            [self.address + page.local for page in batch],
            [self.peer_address + page.remote for page in batch],
            [page.length for page in batch],
            OPCODES[operation],
            engine.TransferNotify("pages", note),
        )
        check(note, status)

    def notifications(self) -> list[str]:
        return [notification.msg for notification in self.engine.get_notifies()]

    def close(self) -> None:
        check("unregister_memory", self.engine.unregister_memory(self.address))
        del self.engine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--late-writes", action="store_true", help="without RDMA write")
    options, region = parser.parse_args(), pages.HostRegion()
    pages.run(lambda: (Mooncake(region), region), options.late_writes)


main()
