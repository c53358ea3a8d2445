"""Stands between the devices and their broker. It sees every message, and drops, repeats or delays some."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from tools.mqtt_frames import publish, read_frame

MISHAPS = {"drop": (), "repeat": (0.0, 0.0, 1.5), "delay": (4.0,)}  # after how long each copy arrives


class Relay:
    def __init__(self, broker_port: int, saw: Callable[[str, bytes], None]) -> None:
        self._broker_port, self._saw, self._loop = broker_port, saw, asyncio.new_event_loop()
        self.due = deque[str]()  # each befalls the next message, either way
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = server.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _serve(self, from_device: asyncio.StreamReader, to_device: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            from_broker, to_broker = await asyncio.open_connection("127.0.0.1", self._broker_port)
            await asyncio.gather(
                self._pass(from_device, to_device, to_broker), self._pass(from_broker, to_broker, to_device)
            )
        to_device.close()

    async def _pass(self, source: asyncio.StreamReader, back: asyncio.StreamWriter, on: asyncio.StreamWriter) -> None:
        """It acknowledges each message itself, as a broker does that then loses it."""

        def forward(data: bytes) -> None:
            if not on.is_closing():
                on.write(data)

        with suppress(OSError, EOFError):
            while True:
                if not (frame := await read_frame(source)).is_publish:
                    forward(bytes(frame))
                    continue
                topic, payload, acknowledgement = frame.published()
                if not back.is_closing():
                    back.write(acknowledgement)
                self._saw(topic, payload)
                if not self.due:
                    forward(publish(topic, payload))
                    continue
                for seconds in MISHAPS[self.due.popleft()]:
                    self._loop.call_later(seconds, forward, publish(topic, payload))
        on.close()
