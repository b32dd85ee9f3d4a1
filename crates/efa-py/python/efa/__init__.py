"""Moves tensors between processes and hosts: over EFA, or else over shared memory and UDP."""

from efa._engine import Engine, Grant, Peer, Region, Transfer
from efa._errors import (
    Cancelled,
    DeviceError,
    Error,
    Invalid,
    PeerError,
    Revoked,
    Timeout,
)
from efa._native import Address, Descriptor, Layout

__all__ = [
    "Address",
    "Cancelled",
    "Descriptor",
    "DeviceError",
    "Engine",
    "Error",
    "Grant",
    "Invalid",
    "Layout",
    "Peer",
    "PeerError",
    "Region",
    "Revoked",
    "Timeout",
    "Transfer",
]
