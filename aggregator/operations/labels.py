"""Adding, renaming and reordering a project's labels. What was learned stays, and so does what homes have stored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from sqlalchemy import delete

from aggregator.models.options import picture_side
from aggregator.photo_sets import MOST_PHOTOS, gather_photos, known_photos, read_set
from aggregator.project import Project
from aggregator.rounds.interrupting import break_with_the_past
from aggregator.rounds.releasing import Releasing
from aggregator.rounds.schedule import Schedule
from aggregator.rounds.weighing import HEAD
from aggregator.store import queries
from aggregator.store.tables import RecordRow
from edge_sdk.errors import InputError
from edge_sdk.inference.encoder import Encoder
from edge_sdk.protocol.head import MAX_FORMER_NAMES, Head
from edge_sdk.protocol.labels import clean_label, folded, label_columns, label_list


class Relabelled(NamedTuple):
    labels: list[str]
    release: int
    unchecked: list[str]  # new labels of which the gate has no photo


def change_labels(
    project: Project,
    now: float,
    add: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
) -> Relabelled:
    """All devices get the change at once, on the model that went to all. A staged one needs approving again."""
    with project.reading() as session:
        state = queries.project_row(session)
    planned = _changed(Head.from_bytes(state.head), add, rename or {}, order)
    has_gate = bool(add and state.validation_labels)
    columns, encoded = _validation_photos(project, planned, list(map(clean_label, add))) if has_gate else ([], [])
    with project.transaction() as session:
        state = queries.project_row(session)
        before = Head.from_bytes(state.head)
        head = _changed(before, add, rename or {}, order)
        if head.labels != planned.labels:
            raise InputError("Someone else changed the labels meanwhile. Look at them, and try again.")
        moved = [head.columns[folded(label)] for label in before.labels]
        state.head, state.validation_labels = head.to_bytes(), [moved[old] for old in state.validation_labels] + columns
        Schedule(project.settings).keys(queries.trained_shapes(session, state)[-1], 1)  # refuses too many products
        for row, more in zip(queries.stages(session), encoded, strict=False):
            row.validation += more
        releasing, served = Releasing(session, project.files, project.settings, now), queries.current_release(session)
        if moved != list(range(len(head.labels))):
            break_with_the_past(session, state)
            session.execute(delete(RecordRow).where(RecordRow.part == HEAD))
            releasing.lower_the_bar()
        served_head = with_labels_of(head, Head.from_bytes(project.files.read(served.release.model.head)))
        model = replace(served.release.model, head=project.files.put(served_head.to_bytes()))
        release = releasing.issue(releasing.assess(model, served.release.round), "the labels changed")
    unchecked = [label for label in map(clean_label, add) if has_gate and head.columns[folded(label)] not in columns]
    return Relabelled(list(head.labels), release.number, unchecked)


def with_labels_of(current: Head, older: Head) -> Head:
    """An older head under today's labels. Those that it did not have start at zero."""
    weights, columns = np.zeros(current.weights.shape, older.weights.dtype), current.columns
    weights[:, [columns[folded(label)] for label in older.labels]] = older.weights
    return Head(current.labels, weights, current.former)


def _changed(head: Head, add: Sequence[str], rename: Mapping[str, str], order: Sequence[str]) -> Head:
    """A name never passes from one class to another: homes hold examples under it."""
    if not (add or rename or order):
        raise InputError("Name a label to add or rename, or give an order.")
    labels, names = list(head.labels), {**head.former, **{label: place for place, label in enumerate(head.labels)}}

    def claim(name: str, column: int) -> None:
        owner = next((place for known, place in names.items() if folded(known) == folded(name)), column)
        if owner != column:
            raise InputError(f"{name!r} is or was the name of {labels[owner]!r}, and homes hold examples under it.")
        names[name] = column

    for old, new in rename.items():
        if (column := label_columns(head.labels).get(folded(clean_label(old)))) is None:
            raise InputError(f"There is no label {old!r:.110}. The labels are {', '.join(head.labels):.200}.")
        claim(new := clean_label(new), column)
        labels[column] = new
    for label in map(clean_label, add):
        claim(label, len(labels))
        labels.append(label)
    places = label_columns(label_list(labels))
    wanted = [places.get(folded(clean_label(label)), -1) for label in order] or list(range(len(labels)))
    if sorted(wanted) != list(range(len(labels))):
        raise InputError(f"An order names each label once. They are {', '.join(labels):.200}.")
    former = {name: wanted.index(column) for name, column in names.items() if folded(name) not in places}
    if len(former) > MAX_FORMER_NAMES:
        raise InputError(f"A project remembers at most {MAX_FORMER_NAMES:,} former names.")
    blank = np.zeros((head.width, len(labels)))
    return with_labels_of(Head(tuple(labels[column] for column in wanted), blank, former), head)


def _validation_photos(project: Project, head: Head, new: Sequence[str]) -> tuple[list[int], list[bytes]]:
    """The columns of the new labels' validation photos, and each stage's reading of them."""
    photos = known_photos(gather_photos(project.settings, head.labels, project.folder).validation, new)
    with project.reading() as session:
        rows = queries.stages(session)
    held = read_set(photos, picture_side(project.settings), "validation", MOST_PHOTOS // len(head.labels) * len(new))
    encoded = [
        held.embeddings(Encoder(project.files.read(row.start.encoder)), f"Reading validation photos ({row.name})")
        for row in (rows if photos else ())
    ]
    return held.columns(head.labels).tolist(), [each.astype("<f4").tobytes() for each in encoded]
