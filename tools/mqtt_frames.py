"""The few packets of MQTT 3.1.1 that a crowd of clients and a meddling relay need. paho takes a thread a client."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

CONNECT, PUBLISH, PUBACK, SUBSCRIBE, SUBACK, PINGREQ = 0x10, 0x30, 0x40, 0x82, 0x90, 0xC0
QOS_1, RETAIN = 2, 1


class Frame(NamedTuple):
    first: int
    body: bytes

    @property
    def is_publish(self) -> bool:
        return self.first & 0xF0 == PUBLISH

    def published(self) -> tuple[str, bytes, bytes]:
        """The topic, the payload, and the acknowledgement that it asks for, if any."""
        end = 2 + int.from_bytes(self.body[:2], "big")
        number = self.body[end : end + 2] if self.first & QOS_1 else b""
        return self.body[2:end].decode(), self.body[end + len(number) :], number and bytes(Frame(PUBACK, number))

    def __bytes__(self) -> bytes:
        length, left = bytearray(), len(self.body)
        while left > 127:
            left, digit = divmod(left, 128)
            length.append(digit | 128)
        return bytes([self.first, *length, left]) + self.body


async def read_frame(stream: asyncio.StreamReader) -> Frame:
    first, digit = await stream.readexactly(2)
    length, shift = digit & 127, 7
    while digit & 128:
        (digit,) = await stream.readexactly(1)
        length, shift = length | (digit & 127) << shift, shift + 7
    return Frame(first, await stream.readexactly(length))


def connect(client: str, keepalive: int) -> bytes:
    return bytes(Frame(CONNECT, _text("MQTT") + b"\4\2" + keepalive.to_bytes(2, "big") + _text(client)))


def subscribe(topics: Sequence[str]) -> bytes:
    return bytes(Frame(SUBSCRIBE, b"\0\1" + b"".join(_text(topic) + b"\1" for topic in topics)))


def publish(topic: str, payload: bytes, number: int = 0) -> bytes:
    """At QoS 1 if it has a number."""
    return bytes(
        Frame(PUBLISH | QOS_1 * bool(number), _text(topic) + number.to_bytes(2 * bool(number), "big") + payload)
    )


def _text(text: str) -> bytes:
    return len(text.encode()).to_bytes(2, "big") + text.encode()
