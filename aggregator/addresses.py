"""Where a project's server and broker are, by its settings."""

from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from edge_sdk.errors import InputError

LOOPBACK = "127.0.0.1"
MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class BrokerUrl(NamedTuple):
    host: str
    port: int
    tls: bool
    username: str
    password: str

    @classmethod
    def parse(cls, text: str, setting: str) -> "BrokerUrl":
        """The message leaves the text out, since it may hold a password."""
        with suppress(ValueError):
            url = urlsplit(text.strip())
            if url.scheme in MQTT_PORTS and url.hostname and url.path in ("", "/") and not url.query + url.fragment:
                login = unquote(url.username or ""), unquote(url.password or "")
                return cls(url.hostname, url.port or MQTT_PORTS[url.scheme], url.scheme == "mqtts", *login)
        raise InputError(
            f"{setting} must be {'auto, mosquitto or ' * (setting == 'broker')}a URL such as "
            "mqtts://name:password@host:8883. In a password, write / as %2F, ? as %3F and # as %23."
        )


def as_ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
