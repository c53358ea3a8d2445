"""What `keyhole status` reports."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select

from aggregator.project import Project
from aggregator.store import queries
from aggregator.store.tables import DeviceRow, RefusalRow
from edge_sdk.protocol.head import Head

SHOWN_REFUSALS, SHOWN_SENDERS = 5, 20


@dataclass(frozen=True)
class Sender:
    device: str
    weight: float
    reason: str


@dataclass(frozen=True)
class ProjectStatus:
    project: str
    labels: list[str]
    model: dict[str, Any]
    devices: int
    connected: int
    clones: int
    campaign: int
    round: int
    rounds_left: int
    answers: int | None  # to the open round or census
    deadline: float | None
    stage: str
    waiting_for: str | None
    release: int
    release_share: float  # of the fleet that gets its newest model
    release_accuracy: float | None
    release_trained: bool
    gate: bool
    refusals: list[str]
    senders: list[Sender]  # lowest weight first

    def lines(self) -> list[str]:
        scored = "" if self.release_accuracy is None else f", {self.release_accuracy:.1%} on the validation photos"
        doing = f"campaign {self.campaign} has {self.rounds_left} rounds left, and is on the {self.stage} stage"
        cloned = f", {self.clones:,} with a clone, which `keyhole list` shows" if self.clones else ""
        staged = f", for {self.release_share:.1%} of the fleet" if self.release_share < 1 else ""
        weights = [f"{sender.weight:.2f} {sender.device}: {sender.reason}" for sender in self.senders[:SHOWN_SENDERS]]
        if rest := self.senders[SHOWN_SENDERS:]:
            weights.append(f"{rest[0].weight:.2f} or more for {len(rest):,} others, which --json lists")
        return [
            f"Project   {self.project}: {', '.join(self.labels):.200}",
            f"Model     {', '.join(f'{name} {value}' for name, value in self.model.items())}",
            f"Devices   {self.devices:,} joined, {self.connected:,} connected{cloned}",
            f"Round     {self.round} is the last closed",
            f"Now       {doing if self.rounds_left else f'waiting for {self.waiting_for}'}",
            f"Release   {self.release}{scored if self.release_trained else ', which is untrained'}{staged}",
            f"Gate      {'on' if self.gate else 'off, for lack of validation photos'}",
            *(f"Weight    {line}" for line in weights),
            *(f"Refused   {refusal}" for refusal in self.refusals),
        ]


def project_status(project: Project, now: float, most_senders: int | None = None) -> ProjectStatus:
    with project.reading() as session:
        state, release = queries.project_row(session), queries.current_release(session)
        refusals = session.scalars(select(RefusalRow).order_by(RefusalRow.id.desc()).limit(SHOWN_REFUSALS))
        weighed = select(DeviceRow.id, DeviceRow.weight, DeviceRow.weight_reason).where(DeviceRow.weight.is_not(None))
        senders = session.execute(weighed.order_by(DeviceRow.weight, DeviceRow.seat).limit(most_senders))
        plan = latest if (latest := queries.latest_plan(session)) and not latest.closed else None
        return ProjectStatus(
            project=project.id,
            labels=list(Head.from_bytes(state.head).labels),
            model={"tune": state.built_with["tune"], **state.chosen},
            devices=queries.joined_devices(session),
            connected=queries.connected_devices(session, now),
            clones=session.scalar(select(func.count()).where(queries.IN_FLEET, DeviceRow.cloned_at >= 0)) or 0,
            campaign=state.campaign,
            round=state.round,
            rounds_left=state.rounds_left,
            answers=queries.answers(session, plan) if plan else None,
            deadline=plan.deadline if plan else None,
            stage=queries.stages(session)[state.stage].name,
            waiting_for=None if state.rounds_left else state.waiting_for or "`keyhole serve` to start",
            release=release.number,
            release_share=staged.share if (staged := release.release.rollout) else 1.0,
            release_accuracy=release.accuracy,
            release_trained=Head.from_bytes(project.files.read(release.newest.model.head)).is_trained,
            gate=bool(state.validation_labels),
            refusals=[f"{refusal.device or 'unknown sender'}: {refusal.reason}" for refusal in refusals],
            senders=[Sender(device, round(weight or 0, 3), reason) for device, weight, reason in senders],
        )
