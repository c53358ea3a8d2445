"""Campaigns and rounds. All of their state is in the database, so a restart carries on where it stopped.

Between campaigns the server takes a census now and then. Once one finds enough examples, a campaign's rounds follow.
"""

import logging
import math
import os
from typing import NamedTuple

import msgspec
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from aggregator.project import Project
from aggregator.rounds.climbing import climb
from aggregator.rounds.grouping import GATHERING_SHARE, finish_gathering, readable_updates
from aggregator.rounds.releasing import Judgement, Releasing
from aggregator.rounds.schedule import Schedule, clip_for
from aggregator.rounds.step import MOMENTUM, take_step
from aggregator.store import queries
from aggregator.store.tables import GroupRow, OfferRow, PlanRow, ProjectRow, RoundRow, StageRow, UpdateRow
from edge_sdk.privacy.noise import Entropy
from edge_sdk.protocol.head import Head
from edge_sdk.protocol.keys import count_products
from edge_sdk.protocol.messages import Model, Plan
from edge_sdk.protocol.signing import digest
from edge_sdk.protocol.topics import Packet

log = logging.getLogger(__name__)

NEARLY_ALL = 0.95
KEPT_PLANS = 50
LARGEST_SENT_HEAD = 32_000  # bytes; a broker may hold a copy for each device
RECOUNT_GROWTH = 1.25
LONGEST_CENSUS_GAP = 7 * 86400.0


class ClosedRound(NamedTuple):
    round: int
    stage: str
    model: Model
    senders: int
    judgement: Judgement


class Tick(NamedTuple):
    packets: list[Packet]
    closed: ClosedRound | None


class Coordinator:
    def __init__(self, project: Project, *, private: bool = True, entropy: Entropy = os.urandom) -> None:
        self._project, self._settings, self._entropy = project, project.settings, entropy
        self._schedule = Schedule(project.settings, private)
        with project.reading() as session:  # an impossible number of keys is refused now, not in mid-campaign
            self._schedule.keys(queries.trained_shapes(session, queries.project_row(session))[-1], 1)
        self._announced: list[Packet] = []

    def announce_again(self) -> None:
        """For a broker that may have lost what it retained."""
        self._announced = []

    def tick(self, now: float) -> Tick:
        """Close and open what is due, and announce what has changed, here or by a command. `now` is Unix time."""
        with self._project.transaction() as session:
            state = queries.project_row(session)
            rosters, closed = self._advance(session, state, now)
            if (due := queries.current_release(session).widen_at) is not None and due <= now:
                self._releasing(session, now).widen("its time with a share of the fleet is up")
            retained = self._retained(session, state)
        news, self._announced = [packet for packet in retained if packet not in self._announced], retained
        return Tick(news + rosters, closed)

    def _retained(self, session: Session, state: ProjectRow) -> list[Packet]:
        """A small head goes with them: asking for it would cost a device more than its update does."""
        topics, row = self._project.topics, queries.latest_plan(session)
        payloads = {topics.keyring: state.keyring}
        payloads[topics.head] = state.head if len(state.head) <= LARGEST_SENT_HEAD else b""
        payloads[topics.release] = queries.current_release(session).payload
        if row and (not row.closed or row.number == state.withdrawn_plan):
            payloads[topics.plan] = b"" if row.closed else row.payload
        return [Packet(topic, payload, retain=True) for topic, payload in payloads.items()]

    def _advance(self, session: Session, state: ProjectRow, now: float) -> Tick:
        closed, row, connected = None, queries.latest_plan(session), queries.connected_devices(session, now)
        if row and row.gather_until is not None:
            return Tick(finish_gathering(self._project, session, row, connected, now), None)
        if row and not row.closed:
            senders = queries.answers(session, row)
            fewest = self._settings.min_devices if row.plan.is_census else 1
            expected = max(fewest, NEARLY_ALL * max(connected, self._settings.min_devices))
            if row.plan.is_census and connected < self._settings.min_devices:
                self._wait_for_devices(state, connected)
            if now < row.deadline and (senders < expected or readable_updates(session, row) < expected):
                return Tick([], None)
            if senders < fewest:
                row.deadline = now + self._settings.round_seconds  # it does not count
                self._announced = [each for each in self._announced if each.topic != self._project.topics.plan]
                return Tick([], None)
            closed = self._close(session, state, row, senders, now)
        self._open_next(session, state, connected, now)
        return Tick([], closed)

    def _releasing(self, session: Session, now: float) -> Releasing:
        return Releasing(session, self._project.files, self._settings, now)

    def _close(self, session: Session, state: ProjectRow, row: PlanRow, senders: int, now: float) -> ClosedRound | None:
        row.closed = True
        if row.plan.is_census:
            # A census costs every waiting example a little, so the gaps grow with the wait.
            waited = now - (now if state.waiting_since is None else state.waiting_since)
            state.next_census_at = now + max(self._settings.round_seconds, min(waited / 2, LONGEST_CENSUS_GAP))
            return None
        take_step(session, state, row, self._project)
        state.round, state.rounds_left = row.plan.round, state.rounds_left - 1
        if not state.rounds_left:
            state.velocity, state.waiting_since, state.census_devices = None, None, 0
            session.execute(update(StageRow).values(velocity=None))
        model, releasing = queries.training_model(session, state, self._project.files), self._releasing(session, now)
        candidate, stage = releasing.assess(model, state.round), queries.stages(session)[state.stage].name
        judgement = releasing.judge(candidate)
        record = RoundRow(number=state.round, at=now, stage=stage, senders=senders, **judgement._asdict())
        record.files, record.class_accuracy = msgspec.msgpack.encode(model), candidate.class_accuracy or {}
        session.add(record)
        return ClosedRound(state.round, stage, model, senders, judgement)

    def _open_next(self, session: Session, state: ProjectRow, connected: int, now: float) -> None:
        if not state.rounds_left:
            self._weigh_census(session, state)
        if not state.rounds_left:
            if connected < self._settings.min_devices:
                self._wait_for_devices(state, connected)
                return
            if now < state.next_census_at and connected < RECOUNT_GROWTH * state.census_devices:
                return
        self._open_plan(session, state, connected, now)

    def _wait_for_devices(self, state: ProjectRow, connected: int) -> None:
        _wait(state, f"devices: {connected:,} of {self._settings.min_devices:,} are connected")

    def _weigh_census(self, session: Session, state: ProjectRow) -> None:
        """Start a campaign if the latest census, late answers included, found enough examples."""
        latest = queries.latest_plan(session)
        unread = (UpdateRow.plan == state.census) & ~UpdateRow.used
        if not latest or latest.number != state.census or not session.scalar(select(func.count()).where(unread)):
            return
        session.execute(update(UpdateRow).where(unread).values(used=True))
        fleet = queries.counted_fleet(session)
        needed = self._schedule.examples_needed(fleet, state.campaign, Head.from_bytes(state.head).is_trained)
        missing = math.ceil(needed - fleet.examples)
        if missing > 0:
            _wait(state, f"examples: about {fleet.examples:,.0f} have budget left, and {missing:,} more are needed")
        else:
            state.campaign, state.rounds_left, state.waiting_for = state.campaign + 1, self._settings.rounds, None
            log.info("Campaign %d starts: %d devices, about %d examples.", state.campaign, fleet.homes, fleet.examples)

    def _open_plan(self, session: Session, state: ProjectRow, connected: int, now: float) -> None:
        schedule, settings, census = self._schedule, self._settings, not state.rounds_left
        number = queries.newest_plan_number(session) + 1
        if (stage := schedule.stage(len(queries.stages(session)), state.round)) > state.stage:
            climb(session, self._project.files, state, stage)
        fleet, shapes = queries.counted_fleet(session), queries.trained_shapes(session, state)
        keys = 0 if census else schedule.keys(shapes[-1], fleet.senders)
        plan = Plan(
            project=self._project.id,
            epoch=state.epoch,
            number=number,
            round=state.round if census else state.round + 1,
            model=queries.training_model(session, state, self._project.files),
            seed=self._entropy(32),
            seats=queries.seats_taken(session),
            keys=keys,
            clip=clip_for(keys, shapes[0][0].rows),
            noise=schedule.noise,
            count_noise=schedule.census_noise if census else schedule.count_noise,
            cost_ahead=schedule.budget if census else schedule.cost_ahead(state.rounds_left),
            seconds=float(settings.round_seconds),
            key_maker=settings.key_maker,
            steps=settings.local_steps,
            rate=max(1, fleet.homes) * fleet.step_size(schedule.total_noise),  # the server averages the homes' moves
            l1=settings.device_l1 * (1 - MOMENTUM),  # momentum makes up the rest
            group_size=1 if census else settings.group_size,
        )
        payload, deadline = state.signer.sign(plan), now + plan.seconds
        products = [0] if census else [count_products(keys, covered) for covered in shapes[: state.stage + 2]]
        row = PlanRow(number=number, hash=digest(payload), payload=payload, products=products, deadline=deadline)
        row.gather_until = now + GATHERING_SHARE * plan.seconds if plan.group_size > 1 else None
        session.add(row)
        for table in (UpdateRow, OfferRow, GroupRow):
            session.execute(delete(table).where(table.plan <= number - KEPT_PLANS))
        session.execute(delete(PlanRow).where(PlanRow.number <= number - KEPT_PLANS))
        if census:
            state.census, state.census_devices = number, max(state.census_devices, connected)
            if state.waiting_since is None:
                state.waiting_since = now
                _wait(state, "the devices to count their examples")


def _wait(state: ProjectRow, reason: str) -> None:
    if state.waiting_for != reason:
        state.waiting_for = reason
        log.info("Waiting for %s.", reason)
