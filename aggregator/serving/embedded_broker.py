"""The embedded MQTT broker. It has no access rules, so it listens on loopback only; signatures do the trusting."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amqtt.broker import Broker

from aggregator.addresses import LOOPBACK
from aggregator.listening import free_port


@contextmanager
def embedded_broker(port: int) -> Iterator[int]:
    """Run a broker in a thread, and yield its port."""
    port = free_port(port, "broker_port")
    for chatty in ("amqtt", "transitions"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    started, stop = threading.Event(), threading.Event()

    async def serve() -> None:
        listeners = {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}}
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        broker = Broker({"listeners": listeners, "plugins": plugins})
        try:
            await broker.start()
        finally:
            started.set()
        while not stop.is_set():
            await asyncio.sleep(0.1)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 3)

    thread = threading.Thread(target=asyncio.run, args=(serve(),), name="keyhole-broker", daemon=True)
    thread.start()
    started.wait()
    try:
        yield port
    finally:
        stop.set()
        thread.join(5)
