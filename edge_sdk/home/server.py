"""`HomePage`, which a device starts when its `page` setting is on."""

from edge_sdk.errors import KeyholeError
from edge_sdk.home.address import page_address
from edge_sdk.household.actions import Household


class HomePage:
    """Serves on threads of its own until `close`."""

    def __init__(self, household: Household, address: str) -> None:
        self._listener = None
        if where := page_address(address):
            try:
                from edge_sdk.home.listener import Listener
            except ModuleNotFoundError as error:
                raise missing_extra(error) from None
            self._listener = Listener(household, where)

    def close(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None


def missing_extra(error: ModuleNotFoundError) -> KeyholeError:
    return KeyholeError(
        f"The home page needs {error.name}. Install the home extra: pip install '.[home]' in Keyhole's clone."
    )
