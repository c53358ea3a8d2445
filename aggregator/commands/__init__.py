"""The commands of `keyhole`. Each imports what it needs when it runs, so that the quick ones start quickly."""
