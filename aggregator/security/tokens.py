"""Operators' logins. A token is random and shown once; the database holds its hash."""

import secrets

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import aliased

from aggregator.project import Project
from aggregator.rounds.enrolment import clean_note
from aggregator.store.tables import TokenRow
from edge_sdk.protocol.signing import digest, short_id

PREFIX = "kht_"
SESSION_SECONDS = 12 * 3600


def new_token(project: Project, now: float, note: str = "", *, read_only: bool = False) -> str:
    return _stored(project, TokenRow(note=clean_note(note), read_only=read_only, created_at=now))


def new_session(project: Project, login: TokenRow, now: float) -> str:
    """A browser holds this in place of the token. It ends when the token is revoked."""
    row = TokenRow(read_only=login.read_only, created_at=now, parent=login.id, expires_at=now + SESSION_SECONDS)
    return _stored(project, row)


def find_token(project: Project, text: str, now: float, *, session_only: bool = False) -> TokenRow | None:
    query = select(TokenRow).where(
        TokenRow.hash == digest(text.strip().encode(errors="replace")),
        TokenRow.parent.in_(select(aliased(TokenRow).id)) if session_only else TokenRow.parent.is_(None),
        or_(TokenRow.expires_at.is_(None), TokenRow.expires_at > now),
    )
    with project.reading() as session:
        return session.scalar(query)


def end_session(project: Project, row: TokenRow) -> None:
    with project.transaction() as session:
        session.execute(delete(TokenRow).where(TokenRow.id == row.id))


def _stored(project: Project, row: TokenRow) -> str:
    text = PREFIX + secrets.token_urlsafe(32)
    row.hash = digest(text.encode())
    row.id = short_id(row.hash)
    with project.transaction() as session:
        session.add(row)
    return text
