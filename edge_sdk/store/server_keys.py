"""The keys by which a device knows its server: the pinned one, and those of the newest keyring that it has signed."""

from contextlib import suppress
from pathlib import Path

from edge_sdk.errors import RefusedError
from edge_sdk.protocol.invites import Invite
from edge_sdk.protocol.messages import Keyring
from edge_sdk.protocol.signing import M, verify
from edge_sdk.store.durable import write_durably
from edge_sdk.store.folder import Membership


class ServerKeys:
    def __init__(self, pinned: Membership | Invite, path: Path | None = None) -> None:
        self._pinned, self._path = pinned, path
        self._keyring = Keyring(pinned.project, 0, pinned.server_key)
        self._last_read = b""

    @property
    def keyring(self) -> Keyring:
        """Another process on the folder may have stored a newer one."""
        with suppress(OSError, RefusedError):
            if self._path and (payload := self._path.read_bytes()) != self._last_read:
                self._last_read = payload
                self._take(payload)
        return self._keyring

    def adopt(self, payload: bytes) -> None:
        """An older keyring changes nothing: whoever stole a former key would replay it."""
        if self.keyring.number < self._take(payload).number and self._path:
            with suppress(OSError):  # with a full disk, it is fetched again after a restart
                write_durably(self._path, payload)

    def verify(self, payload: bytes, kind: type[M]) -> M:
        return verify(payload, kind, self.keyring.signing_key, self._pinned.project)

    def verify_stored(self, payload: bytes, kind: type[M]) -> M:
        """For what the device took while a former key was in force. Never for what arrives now."""
        for key in self.keyring.former_keys:
            with suppress(RefusedError):
                return verify(payload, kind, key, self._pinned.project)
        return self.verify(payload, kind)

    def _take(self, payload: bytes) -> Keyring:
        offered = verify(payload, Keyring, self._pinned.server_key, self._pinned.project)
        self._keyring = max(self._keyring, offered, key=lambda keyring: keyring.number)
        return self._keyring
