"""Alembic's entry point. `Database` hands it the connection."""

from alembic import context

from aggregator.store.tables import Base

context.configure(context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True)
context.run_migrations()
