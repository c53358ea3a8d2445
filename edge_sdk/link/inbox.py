"""Messages that have arrived and are not read yet. Past its limits, new ones are dropped and their senders resend."""

import threading
from collections import Counter, deque

from edge_sdk.protocol.limits import MAX_MESSAGE_BYTES
from edge_sdk.protocol.topics import Packet

MOST_BYTES = 64 << 20
OVERHEAD_BYTES = 300  # of Python's objects, so that empty messages count too


class Inbox:
    def __init__(self, most_of_a_topic: int) -> None:
        """A limit for each topic means that one sender's flood crowds out nobody else."""
        self._most_of_a_topic, self._bytes = most_of_a_topic, 0
        self._packets, self._topics, self._changed = deque[Packet](), Counter[str](), threading.Condition()
        self.dropped = 0

    def put(self, topic: str, payload: bytes) -> None:
        packet = Packet(topic, payload[: MAX_MESSAGE_BYTES + 1])  # still too large, so still refused
        with self._changed:
            if self._topics[topic] >= self._most_of_a_topic or self._bytes + _size(packet) > MOST_BYTES:
                self.dropped += 1
                return
            self._packets.append(packet)
            self._topics[topic] += 1
            self._bytes += _size(packet)
            self._changed.notify()

    def take(self, wait: float, most: int) -> list[Packet]:
        with self._changed:
            self._changed.wait_for(lambda: self._packets, wait)
            packets = [self._packets.popleft() for _ in range(min(most, len(self._packets)))]
            for packet in packets:
                self._bytes -= _size(packet)
                self._topics[packet.topic] -= 1
                if not self._topics[packet.topic]:
                    del self._topics[packet.topic]
        return packets


def _size(packet: Packet) -> int:
    return len(packet.topic) + len(packet.payload) + OVERHEAD_BYTES
