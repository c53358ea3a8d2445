"""The project's server and broker. It asks where the broker is, and subscribes, but publishes nothing."""

import time
from contextlib import closing
from typing import NamedTuple

from edge_sdk.doctor.findings import Finding
from edge_sdk.errors import RefusedError, UnreachableError
from edge_sdk.link.mqtt import Broker, MqttLink
from edge_sdk.link.tls import CertificateDateError
from edge_sdk.parts import Parts
from edge_sdk.protocol.topics import Topics

PATIENCE_SECONDS = 15.0
POLL_SECONDS = 0.05
MEANWHILE = "Guesses go on meanwhile, and updates wait."


class Reached(NamedTuple):
    findings: list[Finding]
    server_time: float | None = None


def check_network(parts: Parts) -> Reached:
    membership = parts.membership
    if parts.paused:
        return _no_server(Finding("Server", "skipped", "A paused device contacts nobody.", "`resume` ends the pause."))
    try:
        broker, server_time = parts.server.locate_broker(), parts.server.server_time()
    except CertificateDateError as error:
        return _no_server(Finding("Server", "FAILED", str(error)))
    except UnreachableError as error:
        advice = f"Check this device's network, then ask the operator whether `keyhole serve` is running. {MEANWHILE}"
        return _no_server(Finding("Server", "FAILED", str(error), advice))
    except RefusedError as reason:
        text = f"{membership.url} is not the server that this device joined, or has turned it away: {reason}."
        advice = "Look for a Wi-Fi login page. Else ask the operator for a new invite."
        return _no_server(Finding("Server", "FAILED", text, advice))
    server = Finding("Server", "ok", f"{membership.url} answers, with the project's signature.")
    return Reached([server, _check_broker(broker, membership.project)], server_time)


def _check_broker(address: Broker, project: str) -> Finding:
    """Each link has a client id of its own, so this does not push a running device off the broker."""
    name, give_up = f"{address.host}:{address.port}", time.monotonic() + PATIENCE_SECONDS
    with closing(MqttLink(lambda: address, [Topics(project).release], 1)) as link:
        while not link.trouble and time.monotonic() < give_up:
            link.receive(POLL_SECONDS)
            if link.is_connected:
                return Finding("Broker", "ok", f"{name} takes a subscription.")
        text = link.trouble or f"The broker at {name} gave no answer in {PATIENCE_SECONDS:g} s."
    advice = f"Let this device out through the firewall to port {address.port}, or tell the operator. {MEANWHILE}"
    return Finding("Broker", "FAILED", text, advice)


def _no_server(finding: Finding) -> Reached:
    return Reached([finding, Finding("Broker", "skipped", "The server says where it is.")])
