"""Claiming a port."""

import errno
import os
import socket

from aggregator.addresses import LOOPBACK
from edge_sdk.errors import InputError


def listen(port: int, setting: str, host: str = LOOPBACK) -> socket.socket:
    """Port 0 takes any free one. `setting` is the name to blame if the port cannot be had."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        if not isinstance(error, OSError) or error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise InputError(f"{host} is not an address of this machine. Change listen in keyhole.toml.") from None
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"Port {port} cannot be used ({cause}). Free it, or change {setting} in keyhole.toml."
        ) from None


def free_port(port: int = 0, setting: str = "port", host: str = LOOPBACK) -> int:
    """For a program that binds for itself, and would explain a taken port badly."""
    with listen(port, setting, host) as listener:
        return int(listener.getsockname()[1])
