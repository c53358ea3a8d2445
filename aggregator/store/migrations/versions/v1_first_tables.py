"""The first tables of a project."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "devices",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("public_key", sa.LargeBinary(), nullable=False),
        sa.Column("seat", sa.Integer(), nullable=False),
        sa.Column("invite", sa.String(), nullable=False),
        sa.Column("joined_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.Column("cloned_at", sa.Double(), nullable=True),
        sa.Column("last_seen", sa.Double(), nullable=True),
        sa.Column("max_stage", sa.Integer(), nullable=True),
        sa.Column("counter", sa.BigInteger(), nullable=False),
        sa.Column("check_in", sa.BigInteger(), nullable=False),
        sa.Column("examples", sa.Double(), nullable=False),
        sa.Column("counted_in", sa.Integer(), nullable=False),
        sa.Column("rounds", sa.Integer(), nullable=False),
        sa.Column("group_size", sa.Integer(), nullable=False),
        sa.Column("last_group", sa.LargeBinary(), nullable=True),
        sa.Column("owes_group", sa.Boolean(), nullable=False),
        sa.Column("dropouts", sa.Double(), nullable=False),
        sa.Column("rounds_alone", sa.Integer(), nullable=False),
        sa.Column("weight", sa.Double(), nullable=True),
        sa.Column("weight_reason", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_devices")),
    )
    op.create_index(op.f("ix_devices_invite"), "devices", ["invite"], unique=False)
    op.create_index(op.f("ix_devices_revoked_at"), "devices", ["revoked_at"], unique=False)
    op.create_index(op.f("ix_devices_seat"), "devices", ["seat"], unique=True)
    op.create_table(
        "invites",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("token", sa.LargeBinary(), nullable=False),
        sa.Column("uses", sa.Integer(), nullable=False),
        sa.Column("uses_left", sa.Integer(), nullable=False),
        sa.Column("note", sa.String(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_invites")),
    )
    op.create_table(
        "plans",
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.Column("products", sa.JSON(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=False),
        sa.Column("gather_until", sa.Double(), nullable=True),
        sa.Column("closed", sa.Boolean(), nullable=False),
        sa.Column("void", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_plans")),
    )
    op.create_index(op.f("ix_plans_hash"), "plans", ["hash"], unique=True)
    op.create_table(
        "project",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("root_key", sa.LargeBinary(), nullable=False),
        sa.Column("signing_key", sa.LargeBinary(), nullable=False),
        sa.Column("authority", sa.String(), nullable=False),
        sa.Column("keyring", sa.LargeBinary(), nullable=False),
        sa.Column("ingest_secret", sa.LargeBinary(), nullable=False),
        sa.Column("broker_port", sa.Integer(), nullable=False),
        sa.Column("built_with", sa.JSON(), nullable=False),
        sa.Column("chosen", sa.JSON(), nullable=False),
        sa.Column("validation_labels", sa.JSON(), nullable=False),
        sa.Column("head", sa.LargeBinary(), nullable=False),
        sa.Column("velocity", sa.LargeBinary(), nullable=True),
        sa.Column("stage", sa.Integer(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("campaign", sa.Integer(), nullable=False),
        sa.Column("rounds_left", sa.Integer(), nullable=False),
        sa.Column("census", sa.Integer(), nullable=False),
        sa.Column("waiting_since", sa.Double(), nullable=True),
        sa.Column("next_census_at", sa.Double(), nullable=False),
        sa.Column("census_devices", sa.Integer(), nullable=False),
        sa.Column("waiting_for", sa.String(), nullable=True),
        sa.Column("withdrawn_plan", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_project")),
    )
    op.create_table(
        "refusals",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("device", sa.String(), nullable=True),
        sa.Column("reason", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_refusals")),
    )
    op.create_table(
        "releases",
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("accuracy", sa.Double(), nullable=True),
        sa.Column("class_scores", sa.JSON(), nullable=False),
        sa.Column("class_accuracy", sa.JSON(), nullable=False),
        sa.Column("sets_bar", sa.Boolean(), nullable=False),
        sa.Column("rolled_back", sa.Boolean(), nullable=False),
        sa.Column("widen_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_releases")),
    )
    op.create_table(
        "rounds",
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("stage", sa.String(), nullable=False),
        sa.Column("senders", sa.Integer(), nullable=False),
        sa.Column("files", sa.LargeBinary(), nullable=False),
        sa.Column("accuracy", sa.Double(), nullable=True),
        sa.Column("class_accuracy", sa.JSON(), nullable=False),
        sa.Column("release", sa.Integer(), nullable=True),
        sa.Column("objection", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_rounds")),
    )
    op.create_table(
        "stages",
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("files", sa.LargeBinary(), nullable=False),
        sa.Column("added", sa.LargeBinary(), nullable=True),
        sa.Column("velocity", sa.LargeBinary(), nullable=True),
        sa.Column("validation", sa.LargeBinary(), nullable=False),
        sa.Column("public", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("position", name=op.f("pk_stages")),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("note", sa.String(), nullable=False),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("parent", sa.String(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tokens")),
    )
    op.create_index(op.f("ix_tokens_hash"), "tokens", ["hash"], unique=True)
    op.create_table(
        "groups",
        sa.Column("plan", sa.Integer(), nullable=False),
        sa.Column("seat", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["plan"], ["plans.number"], name="fk_groups_plan"),
        sa.PrimaryKeyConstraint("plan", "seat", name=op.f("pk_groups")),
    )
    op.create_table(
        "offers",
        sa.Column("plan", sa.Integer(), nullable=False),
        sa.Column("device", sa.String(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.Column("group", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["device"], ["devices.id"], name="fk_offers_device"),
        sa.ForeignKeyConstraint(["plan"], ["plans.number"], name="fk_offers_plan"),
        sa.PrimaryKeyConstraint("plan", "device", name=op.f("pk_offers")),
    )
    op.create_table(
        "records",
        sa.Column("device", sa.String(), nullable=False),
        sa.Column("part", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("rounds", sa.Double(), nullable=False),
        sa.Column("echo", sa.Double(), nullable=False),
        sa.Column("trail", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["device"], ["devices.id"], name="fk_records_device"),
        sa.PrimaryKeyConstraint("device", "part", name=op.f("pk_records")),
    )
    op.create_table(
        "updates",
        sa.Column("plan", sa.Integer(), nullable=False),
        sa.Column("device", sa.String(), nullable=False),
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("stage", sa.Integer(), nullable=True),
        sa.Column("products", sa.LargeBinary(), nullable=False),
        sa.Column("group", sa.Integer(), nullable=True),
        sa.Column("used", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["device"], ["devices.id"], name="fk_updates_device"),
        sa.ForeignKeyConstraint(["plan"], ["plans.number"], name="fk_updates_plan"),
        sa.PrimaryKeyConstraint("plan", "device", name=op.f("pk_updates")),
    )
    op.create_index(op.f("ix_updates_used"), "updates", ["used"], unique=False)
