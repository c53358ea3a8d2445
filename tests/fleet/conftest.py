import pytest

from tests.fleet.postgres import postgres_server
from tests.live.conftest import join
from tests.server.conftest import make_world

__all__ = ["join", "make_world"]


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server
