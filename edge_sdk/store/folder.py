"""The layout of a device's folder, and the two files that say who it is."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from edge_sdk.errors import InputError
from edge_sdk.protocol.invites import ServerUrl
from edge_sdk.protocol.messages import Bytes32, Id, Number
from edge_sdk.settings import DeviceSettings
from edge_sdk.settings_file import read_settings

T = TypeVar("T")


class Secrets(msgspec.Struct, frozen=True):
    signing_key: Bytes32
    fingerprint_key: Bytes32
    version: Literal[1] = 1


class Membership(msgspec.Struct, frozen=True):
    url: ServerUrl
    project: Id
    server_key: Bytes32  # the invite's, which signs keyrings
    device: Id
    seat: Number
    version: Literal[1] = 1


@dataclass(frozen=True)
class DeviceFolder:
    root: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "DeviceFolder":
        return cls(Path(path).expanduser().absolute())

    @property
    def settings_file(self) -> Path:
        return self.root / "device.toml"

    @property
    def secrets_file(self) -> Path:
        return self.root / "secrets.json"

    @property
    def membership_file(self) -> Path:
        return self.root / "membership.json"

    @property
    def database_file(self) -> Path:
        return self.root / "device.db"

    @property
    def release_file(self) -> Path:
        return self.root / "release.bin"

    @property
    def keyring_file(self) -> Path:
        return self.root / "keyring.bin"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def pause_file(self) -> Path:
        return self.root / "paused"

    @property
    def services_lock_file(self) -> Path:
        return self.root / "services.lock"

    @property
    def lock_file(self) -> Path:
        return self.root / "rounds.lock"

    def membership(self) -> Membership:
        if not self.membership_file.is_file():
            raise InputError(f"{self.root} is not a device's folder. Make one with `keyhole-device join`.")
        return read_json(self.membership_file, Membership)

    def secrets(self) -> Secrets:
        return read_json(self.secrets_file, Secrets)

    def settings(self) -> DeviceSettings:
        # A file that was emptied or cut short must not fall back to a weaker promise.
        return read_settings(self.settings_file, DeviceSettings, required=["epsilon", "unit"])


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged, or was written by a newer Keyhole ({error}).") from None
