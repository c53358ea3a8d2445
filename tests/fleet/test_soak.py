import json
import sqlite3
import subprocess
import sys
from contextlib import closing

from msgspec.structs import replace

from edge_sdk.protocol.messages import Update
from edge_sdk.protocol.signing import Signer, peek
from edge_sdk.store.database import Database
from tests.programs import mount_namespace, program
from tests.server.fleets import Wire, is_round_update, run_rounds
from tools.soak.witness import Witness


def test_a_short_soak_harms_nothing(tmp_path):
    program("mosquitto")
    mount_namespace()
    command = [sys.executable, "-m", "tools.soak", "--faults", "30", "--log", tmp_path / "log"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert (len(report["faults"]), set(report["breaches"].values())) == (7, {0})
    assert b"Traceback" not in (tmp_path / "log").read_bytes()


def test_the_witness_sees_each_kind_of_harm(make_world, tmp_path):
    world = make_world()
    witness, wire = Witness(server := world.project.folder / "keyhole.db"), Wire(world)
    run_rounds(world, 2)
    for topic, payload, _ in wire.seen:
        witness.saw(topic, payload)
    Database(ledger := tmp_path / "device.db", create=True).close()
    assert set(witness.breaches().values()) == {0}

    topic, payload, _ = next(filter(is_round_update, wire.seen))
    witness.saw(topic, Signer(bytes(32)).sign(replace(peek(payload, Update), count=1.0)))
    for database, change in [
        (server, "DELETE FROM witnessed WHERE rowid = 1"),
        (server, "UPDATE updates SET used = 1 WHERE rowid = 5"),
        (ledger, "UPDATE ledger SET spent = 2"),
        (ledger, "UPDATE ledger SET spent = 1"),
    ]:
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute(change)
        witness.read_ledger(ledger)
    assert list(witness.breaches().values()) == [1, 1, 1, 1, 0]
