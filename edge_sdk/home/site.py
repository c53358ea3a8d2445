"""What the pages of one device share, and how a page reaches it during a request."""

import threading
from collections import deque
from typing import cast

from flask import current_app, g, redirect, url_for
from werkzeug import Response

from edge_sdk.home.last_answer import LastAnswer
from edge_sdk.home.limits import MAX_WRONG_CODES
from edge_sdk.home.pairings import Pairings, Phone
from edge_sdk.home.visits import Remark, Visits
from edge_sdk.household.actions import Household


class Site:
    def __init__(self, household: Household) -> None:
        self.household = household
        self.pairings = Pairings(household.parts.folder)
        self.visits = Visits()
        household.on_erasure = self.visits.forget
        self.last_answer = LastAnswer(household)
        self.wrong_codes: deque[float] = deque(maxlen=MAX_WRONG_CODES)  # when the latest came
        self.pairing = threading.Lock()
        self.decoding = threading.Lock()  # one large photo can take hundreds of megabytes


def site() -> Site:
    return cast(Site, current_app.extensions["keyhole"])


def household() -> Household:
    return site().household


def phone() -> Phone:
    return cast(Phone, g.phone)


def remark(text: str, *, is_trouble: bool = False) -> None:
    site().visits.remark(phone().id, Remark(text, is_trouble))


def confirm(text: str, steps: int = 1) -> None:
    """Say that an answer was taken, beside a button that undoes it."""
    site().visits.remark(phone().id, Remark(text, undo=site().last_answer.note(steps)))


def go_to(endpoint: str, **values: object) -> Response:
    return redirect(url_for(endpoint, **values), 303)  # type: ignore[arg-type]
