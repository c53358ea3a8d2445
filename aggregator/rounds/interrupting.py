"""Ending the open plan early, because the operator has changed what it rests on."""

from sqlalchemy import update
from sqlalchemy.orm import Session

from aggregator.store import queries
from aggregator.store.tables import PlanRow, ProjectRow, StageRow, UpdateRow


def abandon_plan(session: Session, state: ProjectRow) -> None:
    """Its updates go into the next step. Its round's number is used up, since no device answers a round twice."""
    state.withdrawn_plan = queries.newest_plan_number(session)
    if (row := queries.latest_plan(session)) and not row.closed:
        row.closed, row.gather_until = True, None
        state.round, state.next_census_at = row.plan.round, 0


def break_with_the_past(session: Session, state: ProjectRow) -> None:
    """For a new training state: no momentum, and no update made for the old one, however late, may move it."""
    abandon_plan(session, state)
    state.velocity = None
    session.execute(update(StageRow).values(velocity=None))
    session.execute(update(PlanRow).where(PlanRow.number != state.census).values(void=True))
    session.execute(update(UpdateRow).where(~UpdateRow.used, UpdateRow.plan != state.census).values(used=True))
