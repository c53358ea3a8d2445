"""Putting a round's model through the gate, and signing releases."""

from typing import NamedTuple

import msgspec
import numpy as np
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from aggregator.models.gate import Score, finished, objection, score
from aggregator.models.landmarks import fit_landmarks
from aggregator.photo_sets import spread
from aggregator.settings import Settings
from aggregator.store import queries
from aggregator.store.files import Files
from aggregator.store.tables import ProjectRow, ReleaseRow
from edge_sdk.arrays import Floats, Integers
from edge_sdk.protocol.head import Head
from edge_sdk.protocol.messages import Model, Release, Rollout

AWAITS_APPROVAL = "releases need the operator's approval"


class Judgement(NamedTuple):
    accuracy: float | None  # on the validation photos
    release: int | None
    objection: str | None


class Candidate(NamedTuple):
    """A model with what the validation photos say of it. Without any, or untrained, it has no score."""

    round: int
    model: Model
    score: Score | None = None
    class_accuracy: dict[str, float] | None = None
    landmarks: Head | None = None


def validation_set(
    session: Session, state: ProjectRow, files: Files, model: Model, most: int
) -> tuple[Floats, Integers]:
    """The embeddings and label columns of the validation photos."""
    truth = np.array(state.validation_labels)
    encoded = np.frombuffer(queries.stages(session)[model.stage].validation, "<f4").reshape(len(truth), -1)
    rows = spread(len(truth), most)
    return finished(encoded[rows], model.current, files), truth[rows]


class Releasing:
    """Within one transaction that runs alone."""

    def __init__(self, session: Session, files: Files, settings: Settings, now: float) -> None:
        self._session, self._files, self._settings, self._now = session, files, settings, now
        self._state = queries.project_row(session)

    def assess(self, model: Model, round_number: int) -> Candidate:
        if not (photos := len(self._state.validation_labels)):
            return Candidate(round_number, model)
        head = Head.from_bytes(self._files.read(model.head))
        embeddings, truth = validation_set(self._session, self._state, self._files, model, photos)
        landmarks = Head(head.labels, fit_landmarks(embeddings, truth, len(head.labels)))
        if not head.is_trained:
            return Candidate(round_number, model, landmarks=landmarks)
        right = head.probabilities(embeddings).argmax(axis=1) == truth
        by_class = {head.labels[column]: float(right[truth == column].mean()) for column in np.unique(truth)}
        return Candidate(round_number, model, score(head, embeddings, truth), by_class, landmarks)

    def judge(self, candidate: Candidate) -> Judgement:
        """Without validation photos there is nothing to judge by, and every round passes."""
        accuracy = candidate.score.accuracy if candidate.score else None
        reason = self._objection(candidate) or (AWAITS_APPROVAL if self._settings.release == "manual" else None)
        if reason:
            return Judgement(accuracy, None, reason)
        why = "passed the gate" if self._state.validation_labels else "there is no gate"
        return Judgement(accuracy, self.issue(candidate, why, self._settings.rollout_share).number, None)

    def issue(self, candidate: Candidate, reason: str, share: float = 1.0) -> ReleaseRow:
        """With a share, the other devices keep the latest model that went to all, unless that one knows nothing."""
        wanted = candidate.landmarks if self._settings.landmarks else None
        edition = candidate.round, candidate.model, self._files.put(wanted.to_bytes()) if wanted else None
        before = self._session.scalar(select(ReleaseRow).order_by(ReleaseRow.number.desc()).limit(1))
        heading = self._state.id, self._state.epoch, before.number + 1 if before else 0
        release, rest = Release(*heading, *edition), before.release if before else None
        if share < 1 and rest and Head.from_bytes(self._files.read(rest.model.head)).is_trained:
            release = Release(*heading, rest.round, rest.model, rest.landmarks, Rollout(share, *edition))
        accuracy, class_scores = candidate.score or (None, [])
        row = ReleaseRow(number=release.number, payload=self._state.signer.sign(release), at=self._now, reason=reason)
        row.accuracy, row.class_scores, row.class_accuracy = accuracy, class_scores, candidate.class_accuracy or {}
        if release.rollout and self._settings.rollout_hours:
            row.widen_at = self._now + 3600 * self._settings.rollout_hours
        self._session.add(row)
        return row

    def widen(self, reason: str, share: float = 1.0) -> ReleaseRow:
        newest = queries.current_release(self._session).newest
        return self.issue(self.assess(newest.model, newest.round), reason, share)

    def sign_again(self) -> None:
        """Under a new key or epoch. Either puts it after all that a device has, so its number can stay."""
        row = queries.current_release(self._session)
        row.payload = self._state.signer.sign(msgspec.structs.replace(row.release, epoch=self._state.epoch))

    def start_afresh(self, reason: str) -> None:
        """Release the training state of a newly built model. No release of one that it replaces can come back."""
        model = queries.training_model(self._session, self._state, self._files)
        number = self.issue(self.assess(model, self._state.round), reason).number
        self._session.execute(delete(ReleaseRow).where(ReleaseRow.number < number))

    def lower_the_bar(self) -> None:
        """For when earlier scores no longer compare."""
        self._session.execute(update(ReleaseRow).values(sets_bar=False))

    def _objection(self, candidate: Candidate) -> str | None:
        if candidate.score is None or (best := queries.best_release(self._session)) is None:
            return None
        truth, labels = np.array(self._state.validation_labels), Head.from_bytes(self._state.head).labels
        return objection(candidate.score, Score(best.accuracy or 0, best.class_scores), truth, labels)
