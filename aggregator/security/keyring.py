"""The keys in daily use live in the database. The root key, which invites pin, only vouches for them."""

import os

from aggregator.security.authority import Authority, new_authority
from aggregator.store.tables import ProjectRow
from edge_sdk.protocol.limits import MAX_FORMER_KEYS
from edge_sdk.protocol.messages import Keyring
from edge_sdk.protocol.signing import Signer, peek


def renew_keys(state: ProjectRow, root: Signer, now: float, *, authority_too: bool) -> None:
    before = peek(state.keyring, Keyring) if state.keyring else None
    former = (before.signing_key, *before.former_keys)[:MAX_FORMER_KEYS] if before else ()
    state.root_key, state.signing_key, state.ingest_secret = root.public_key, os.urandom(32), os.urandom(16)
    if authority_too:
        state.authority = new_authority(state.id, now)
    number = max(before.number + 1 if before else 1, int(now))  # by the clock, so that it rises across a restore too
    keyring = Keyring(state.id, number, state.signer.public_key, former, Authority(state.authority).certificate)
    state.keyring = root.sign(keyring)
