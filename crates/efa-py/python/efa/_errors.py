"""The exceptions. The text of each names its cause."""


class Error(Exception):
    """The base of this package's exceptions."""


class Invalid(Error, ValueError):
    """An argument or a setting is wrong, or its object is closed."""


class Timeout(Error, TimeoutError):
    """The time has passed."""


class Cancelled(Error):
    """The transfer was cancelled."""


class PeerError(Error, ConnectionError):
    """The peer has died, closed or been evicted, or cannot be reached."""


class Revoked(PeerError):
    """The grant has been revoked, or is not for this connection."""


class DeviceError(Error, OSError):
    """An adapter, an accelerator or the operating system has refused."""
