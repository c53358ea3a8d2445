"""`vectors.json` pins the protocol for other languages. A change that fails here breaks devices in the field."""

import json
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest

from edge_sdk.privacy.credentials import Credentials
from edge_sdk.privacy.masks import Group, Masks
from edge_sdk.privacy.mechanism import Gradients, clipped_products
from edge_sdk.privacy.outbox import join_request
from edge_sdk.protocol.groups import WORD, peer_code
from edge_sdk.protocol.head import Head
from edge_sdk.protocol.invites import Invite
from edge_sdk.protocol.keys import Holder, Keys, dealt_rows, held_vectors, key_vectors
from edge_sdk.protocol.messages import Message, Plan, Roster
from edge_sdk.protocol.products import pack_products
from edge_sdk.protocol.rollout import place_in_rollouts
from edge_sdk.protocol.signing import Signer, peek, short_id, verify
from tests.device.makers import PROJECT, make_plan

DOCS = Path(__file__).parents[2] / "docs"
VECTORS = json.loads((DOCS / "vectors.json").read_text("utf-8"))
SIGNERS = {name: Signer(bytes.fromhex(pair["signing_key"])) for name, pair in VECTORS["keys"].items()}


@pytest.mark.parametrize("case", VECTORS["key_vectors"])
def test_key_vectors_are_as_pinned(case):
    keys = key_vectors(bytes.fromhex(case["seed"]), case["width"], np.array(case["rows"]))
    np.testing.assert_allclose(keys.T, case["vectors"], rtol=0, atol=1e-12)


@pytest.mark.parametrize("case", VECTORS["dealt_rows"])
def test_dealt_rows_are_as_pinned(case):
    plan = make_plan(seed=bytes.fromhex(case["seed"]), seats=case["seats"], keys=case["keys"])
    dealt = {seat: dealt_rows(plan, case["width"], case["keys"], int(seat)).tolist() for seat in case["rows_by_seat"]}
    assert dealt == case["rows_by_seat"]


@pytest.mark.parametrize("case", VECTORS["own_keys"])
def test_device_made_keys_are_as_pinned(case):
    holder = Holder(2, bytes.fromhex(case["public_key"]), bytes.fromhex(case["plan_hash"]))
    keys = held_vectors(make_plan(key_maker="device"), case["width"], case["keys"], holder)
    assert holder.own_seed.hex() == case["seed"]
    np.testing.assert_allclose(keys.T, case["vectors"], rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", Message.__subclasses__(), ids=lambda kind: kind.__name__)
def test_each_message_is_as_pinned_and_as_the_page_lists_it(kind):
    tag = kind.__struct_config__.tag
    case, signer = VECTORS["messages"][tag], SIGNERS[VECTORS["messages"][tag]["signer"]]
    message = verify(payload := bytes.fromhex(case["payload"]), kind, signer.public_key, PROJECT)
    assert signer.sign(message) == payload
    as_json = json.loads(json.dumps(msgspec.msgpack.decode(payload[1:-64]), default=bytes.hex))
    assert (as_json, tuple(case["fields"])) == ([tag, *case["fields"].values()], kind.__struct_fields__)
    (row,) = re.findall(rf"^\| `{tag}` \|.*\| (.*) \|$", (DOCS / "protocol.md").read_text("utf-8"), re.MULTILINE)[:1]
    assert ("project", *re.findall(r"`(\w+)`", row)) == kind.__struct_fields__


def test_joining_is_as_pinned():
    case, device = VECTORS["joining"], SIGNERS["device"]
    invite = Invite(case["url"], case["project"], SIGNERS["root"].public_key, bytes.fromhex(case["token"]))
    assert (invite.to_code(), short_id(device.public_key)) == (case["code"], case["device"])
    assert join_request(device, invite).hex() == VECTORS["messages"]["join"]["payload"]
    assert Credentials(device, PROJECT).authorization == case["authorization"]
    assert place_in_rollouts(case["device"]) == case["place_in_rollouts"]


def test_the_worked_update_follows_from_the_page_and_from_the_code():
    case, plan = VECTORS["worked_update"], peek(bytes.fromhex(VECTORS["messages"]["plan"]["payload"]), Plan)
    head, embeddings = Head.from_bytes(bytes.fromhex(case["head_file"])), np.array(case["embeddings"])
    assert (list(head.labels), head.weights.tolist(), head.former) == (case["labels"], case["weights"], case["former"])
    keys = Keys(plan, (head.shape,), Holder(case["seat"], b"", b""))
    errors = head.probabilities(embeddings) - np.eye(2)[case["columns"]]
    each = [np.outer(keys.vectors[0].T @ x, e).ravel() for x, e in zip(embeddings, errors, strict=True)]
    by_hand = np.array(case["example_weights"]) @ [g * min(1, plan.clip / np.linalg.norm(g)) for g in each]
    by_code = clipped_products(Gradients(embeddings, errors), keys, np.array(case["example_weights"]), plan.clip)
    np.testing.assert_allclose([by_hand, by_code], [case["clipped_sum"]] * 2, atol=1e-12)
    noised = by_code + plan.noise * plan.clip * np.array(case["standard_normals"])
    assert pack_products(noised, plan).hex() == case["products"] == VECTORS["messages"]["update"]["fields"]["products"]


def test_masks_are_as_pinned():
    case = VECTORS["masks"]
    pair = [Masks(Signer(bytes.fromhex(member["signing_key"]))) for member in case["members"]]
    roster = Roster(PROJECT, bytes.fromhex(case["plan_hash"]), 1, tuple(masks.member for masks in pair))
    for masks, pinned in zip(pair, case["members"], strict=True):
        assert (masks.member.key.hex(), peer_code(masks.member).hex()) == (pinned["exchange_key"], pinned["peer_code"])
        masked = masks.hide(np.zeros(4, WORD), Group(roster, bytes.fromhex(case["roster_hash"])))
        assert masked.hex() == pinned["masked_zeros"]
