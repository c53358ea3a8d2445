"""Gathering the offers for one plan, and handing out the rosters of its masked groups."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from aggregator.project import Project
from aggregator.rounds.matching import Candidate, form_groups
from aggregator.store.queries import project_row
from aggregator.store.tables import DeviceRow, GroupRow, OfferRow, PlanRow, UpdateRow
from edge_sdk.errors import RefusedError
from edge_sdk.protocol.groups import largest_group, peer_code
from edge_sdk.protocol.messages import Member, Offer, Roster
from edge_sdk.protocol.signing import digest, peek
from edge_sdk.protocol.topics import Packet

GATHERING_SHARE = 0.5  # of a round's time, which then starts afresh
DROPOUTS_KEPT, MOST_DROPOUTS = 0.9, 6


def take_offer(project: Project, session: Session, offer: Offer, payload: bytes) -> Packet | None:
    """Store an offer, or answer it if the groups are formed already."""
    row = session.scalar(select(PlanRow).where(PlanRow.hash == offer.plan))
    if row is None:
        raise RefusedError("it offers to answer a plan that is unknown, or too old to use")
    try:
        X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(offer.key))
    except ValueError:
        raise RefusedError("its key gives no secret, so every peer would refuse the group") from None
    stored = session.get(OfferRow, (row.number, offer.sender))
    if row.gather_until is None:
        return _roster(project, session, row, offer.sender, stored.group if stored else None)
    if stored is None:
        session.add(OfferRow(plan=row.number, device=offer.sender, payload=payload))
    return None


def finish_gathering(project: Project, session: Session, row: PlanRow, expected: int, now: float) -> list[Packet]:
    """Hand out the rosters, once every expected device has offered or answered, or the time is up."""
    heard = sum(
        session.scalar(select(func.count()).where(each.plan == row.number)) or 0 for each in (OfferRow, UpdateRow)
    )
    if row.gather_until is None or (now < row.gather_until and heard < expected):
        return []
    plan, signer = row.plan, project_row(session).signer
    row.gather_until, row.deadline = None, now + plan.seconds
    query = select(OfferRow, DeviceRow).join(DeviceRow).where(OfferRow.plan == row.number).order_by(DeviceRow.seat)
    offers = session.execute(query).all()
    willing = [(stored, device, peek(stored.payload, Offer)) for stored, device in offers if _may_join(device)]
    members = [Member(offer.sender, offer.key) for *_, offer in willing]
    candidates = [
        Candidate(peer_code(member), None if offer.peers is None else frozenset(offer.peers), device.last_group)
        for member, (_, device, offer) in zip(members, willing, strict=True)
    ]
    for seat, group in enumerate(form_groups(candidates, largest_group(plan)), plan.seats):
        payload = signer.sign(Roster(project.id, row.hash, seat, tuple(members[place] for place in group)))
        session.add(GroupRow(plan=row.number, seat=seat, size=len(group), payload=payload))
        for stored, device, _ in (willing[place] for place in group):
            stored.group, device.last_group, device.owes_group = seat, digest(payload), True
    return [_roster(project, session, row, stored.device, stored.group) for stored, _ in offers]


def settle(device: DeviceRow, roster_hash: bytes | None) -> None:
    """Note an update. Only one that is masked for the device's latest group pays what it owes that group."""
    if roster_hash and roster_hash == device.last_group:
        device.owes_group, device.dropouts = False, DROPOUTS_KEPT * device.dropouts


def readable_updates(session: Session, row: PlanRow) -> int:
    """The updates that are not waiting for the rest of their group."""
    query = select(UpdateRow.group, func.count()).where(UpdateRow.plan == row.number).group_by(UpdateRow.group)
    sizes = dict(session.execute(select(GroupRow.seat, GroupRow.size).where(GroupRow.plan == row.number)).all())
    return sum(count for seat, count in session.execute(query) if seat is None or count == sizes[seat])


def _may_join(device: DeviceRow) -> bool:
    """One that drops out goes alone for a while, which doubles each time. Else it could starve its group for ever."""
    if device.owes_group:
        device.owes_group, device.rounds_alone = False, round(2**device.dropouts)
        device.dropouts = min(device.dropouts + 1, MOST_DROPOUTS)
    if device.rounds_alone:
        device.rounds_alone -= 1
        return False
    return True


def _roster(project: Project, session: Session, row: PlanRow, device: str, seat: int | None) -> Packet:
    group = None if seat is None else session.get_one(GroupRow, (row.number, seat))
    payload = group.payload if group else project_row(session).signer.sign(Roster(project.id, row.hash, alone=device))
    return Packet(project.topics.roster(device), payload)
