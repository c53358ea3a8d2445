"""The work behind one answer: from a verified plan to an update in the outbox."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from edge_sdk.arrays import Floats
from edge_sdk.errors import RefusedError
from edge_sdk.inference.gradients import GradientGraph
from edge_sdk.inference.shelf import Shelf
from edge_sdk.learning.lessons import HeadLesson, TunedLesson
from edge_sdk.privacy.masks import Group
from edge_sdk.privacy.outbox import Outbox
from edge_sdk.protocol.groups import group_holder
from edge_sdk.protocol.keys import Holder, Keys, count_products
from edge_sdk.protocol.limits import MAX_WIDTH
from edge_sdk.protocol.messages import Model, Plan
from edge_sdk.store.examples import Examples


class Answering:
    def __init__(self, examples: Examples, outbox: Outbox, shelf: Shelf, checkpoint: Callable[[], None]) -> None:
        self._examples, self._outbox, self._shelf, self._checkpoint = examples, outbox, shelf, checkpoint
        self.trouble: str | None = None  # why the last answer taught the head alone, if it might have taught more

    def prepare(self, model: Model) -> None:
        """Embed every example that needs it. Stopping at a time limit would let one example crowd out another."""
        self._shelf.fetch(model)
        for file in self._shelf.usable(model).encoders:
            encoder = self._shelf.encoder(file)  # with or without examples: a failure must not depend on them
            for fingerprint in self._examples.lacking(file.sha256, self._outbox.budget.caps):
                self._checkpoint()
                self._examples.embed(fingerprint, file.sha256, encoder)

    def answer(self, plan: Plan, holder: Holder, group: Group | None = None) -> bytes:
        # First: asked for later, its file would show when the work on the examples ended.
        graph = None if plan.is_census else self._gradient_graph(plan.model)
        self.prepare(plan.model)
        lesson = self._lesson(plan.model, graph)
        if plan.is_census:
            return self._outbox.answer(plan, holder.plan_hash, lesson, None)
        key_numbers = {shape.rows: plan.keys * shape.rows**2 / lesson.shapes[0].rows for shape in lesson.shapes}
        if (
            plan.keys > lesson.shapes[0].rows
            or count_products(plan.keys, lesson.shapes) > plan.most_products
            or sum(key_numbers.values()) > 2 * MAX_WIDTH**2  # tall tensors of many heights would take gigabytes
        ):
            raise RefusedError(f"{plan.keys} keys are too many for this model")
        keys = Keys(plan, lesson.shapes, group_holder(*group) if group else holder)
        return self._outbox.answer(plan, holder.plan_hash, lesson, keys, group)

    def _gradient_graph(self, model: Model) -> GradientGraph | None:
        """It is tried on a blank example, with or without examples: what an update covers must not depend on them."""
        self.trouble = None
        if (tail := self._shelf.usable(model).current.tail) is None:
            return None
        spare_memory, classifier = self._shelf.fetch(model), self._shelf.classifier(model)
        assert classifier.tail
        try:
            if tail.gradients is None:
                raise RefusedError("the model has no gradient graph")
            graph = self._shelf.gradients(tail.gradients, len(classifier.head.labels), spare_memory)
            if graph.takes != (*classifier.tail.takes, *classifier.head.weights.shape):
                raise RefusedError("the gradient graph does not fit the tail and the head")
        except RefusedError as reason:
            self.trouble = f"This device teaches the head, but not the added parameters: {reason}."
            return None
        return graph

    def _lesson(self, model: Model, graph: GradientGraph | None) -> HeadLesson:
        model, classifier = self._shelf.usable(model), self._shelf.classifier(model)
        encoder_hash = model.current.encoder.sha256
        examples = self._examples.unspent(encoder_hash, self._outbox.budget.caps)
        read = partial(self._examples.vectors, encoder_hash, classifier.encoder.width)
        if graph and classifier.added:
            derive = partial(graph.run, checkpoint=self._checkpoint)
            return TunedLesson(examples, classifier.head, read, model.stage, classifier.added, derive)

        def read_embeddings(fingerprints: Sequence[bytes]) -> Floats:
            embeddings = []
            for fingerprint in fingerprints:  # singly: a tail can take seconds, and a chunk's features a gigabyte
                self._checkpoint()
                embeddings.append(classifier.finish(read([fingerprint])[0]))
            return np.stack(embeddings)

        return HeadLesson(examples, classifier.head, read_embeddings)
