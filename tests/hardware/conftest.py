import socket
import subprocess

import pytest

from aggregator.listening import free_port
from tests.joined import joined_folder
from tests.programs import program
from tests.waiting import wait_until


@pytest.fixture
def folder(tmp_path):
    path = joined_folder(tmp_path / "device")
    path.chmod(0o700)
    return path


@pytest.fixture
def mosquitto(tmp_path, stack):
    """Start a broker, and return its port."""

    def start(anonymous=True):
        port = free_port()
        (settings := tmp_path / f"{port}.conf").write_text(
            f"listener {port} 127.0.0.1\nallow_anonymous {str(anonymous).lower()}\n"
        )
        broker = stack.enter_context(
            subprocess.Popen([program("mosquitto"), "-c", settings], stderr=subprocess.DEVNULL)
        )
        stack.callback(broker.kill)

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listens)
        return port

    return start
