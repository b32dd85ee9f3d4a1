"""pages.py through NIXL's LIBFABRIC backend."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import pages
from nixl_cu12 import nixl_agent, nixl_agent_config  # type: ignore[import-not-found]


class Nixl:
    def __init__(self, options: argparse.Namespace, region: pages.Region) -> None:
        config = nixl_agent_config(
            enable_prog_thread=not options.no_thread, backends=[]
        )
        self.agent = nixl_agent(f"rank {pages.RANK}", config)
        # In Gb/s. By default, host memory gets only some rails of its NUMA node.
        self.agent.create_backend("LIBFABRIC", {"max_bw_per_dram_seg": "3200"})
        self.kind, self.address = "VRAM" if options.gpu else "DRAM", region.address
        segment = (region.address, pages.REGION, 0, "")
        self.registration = self.agent.register_memory([segment], self.kind)

    def name(self) -> bytes:
        return bytes(self.agent.get_agent_metadata())

    def connect(self, name: bytes, address: int) -> None:
        self.peer, self.peer_address = self.agent.add_remote_agent(name), address

    def transfer(
        self, operation: pages.Operation, batch: Sequence[pages.Page], note: str
    ) -> None:
        local = [(self.address + page.local, page.length, 0) for page in batch]
        remote = [(self.peer_address + page.remote, page.length, 0) for page in batch]
        ends = [self.agent.get_xfer_descs(end, self.kind) for end in (local, remote)]
        handle = self.agent.initialize_xfer(operation, *ends, self.peer, note.encode())
        if self.agent.transfer(handle) == "PROC":
            pages.wait(lambda: self.agent.check_xfer_state(handle) != "PROC")
        if self.agent.check_xfer_state(handle) != "DONE":
            raise AssertionError(f"{note} failed")
        handle.release()

    def notifications(self) -> list[str]:
        notes = self.agent.get_new_notifs().values()
        return [note.decode() for sender in notes for note in sender]

    def close(self) -> None:
        self.agent.remove_remote_agent(self.peer)
        self.agent.deregister_memory(self.registration)
        del self.agent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-thread", action="store_true", help="no progress thread")
    parser.add_argument("--gpu", action="store_true", help="use GPU memory")
    options = parser.parse_args()
    region: pages.Region = pages.GpuRegion() if options.gpu else pages.HostRegion()
    pages.run(lambda: (Nixl(options, region), region))


main()
