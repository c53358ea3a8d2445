import numpy as np
import pytest

from aggregator.models.landmarks import fit_landmarks
from edge_sdk.arrays import unit_rows
from edge_sdk.household.personal_head import PersonalFit
from edge_sdk.inference.guesses import NO_MODEL, ReleasedHead
from edge_sdk.protocol.head import Head
from tests.joined import HEAD

WIDTH, LABELS = 64, ("mug", "cup", "bowl")
AXES = np.eye(WIDTH)


def around(centre, count, seed=0):
    return unit_rows(centre + np.random.default_rng(seed).normal(0, 0.05, (count, WIDTH)))


def released(counts=(30, 30, 30)):
    """Each label has an axis, and all familiar pictures share the last one."""
    validation = np.concatenate([around(AXES[label] + AXES[-1], count, label) for label, count in enumerate(counts)])
    landmarks = fit_landmarks(validation, np.repeat(range(3), counts), 3)
    return ReleasedHead(Head(LABELS, 40 * AXES[:, :3]), landmarks)


def test_a_guess_names_a_label_only_when_it_is_sure():
    sure, unsure = (ReleasedHead(HEAD).scores(unit_rows(np.array(colour))).guess() for colour in ((0, 1, 0), (1, 1, 1)))
    assert (sure.label, sure.confidence) == ("green", pytest.approx(1, abs=0.01))
    assert (unsure.label, unsure.confidence) == (None, pytest.approx(1 / 3))


def test_there_is_no_guess_before_the_first_trained_model():
    for scores in (NO_MODEL, ReleasedHead(Head(LABELS, np.zeros((WIDTH, 3)))).scores(AXES[0])):
        assert (scores.guess().label, scores.guess().confidence) == (None, 0)


def test_an_unfamiliar_picture_gets_no_label_however_sure_the_head_is():
    head, strange = released(), unit_rows(AXES[9] + 0.15 * AXES[0])
    assert head.head.probabilities(strange).max() > 0.99
    assert (head.scores(strange).guess().label, head.scores(strange).guess().confidence) == (None, 0)
    assert head.doubt(strange, head.scores(strange)) >= 0.5
    assert {head.scores(familiar).label for familiar in around(AXES[1] + AXES[-1], 200, 7)} == {"cup"}


def test_what_the_homes_have_taught_is_familiar_although_the_validation_photos_differ():
    assert released().scores(unit_rows(AXES[0] + AXES[9])).label == "mug"


@pytest.mark.parametrize("counts", [(2, 30, 30), (0, 30, 30), (1, 1, 1)])
def test_a_label_with_few_validation_photos_is_never_called_unfamiliar(counts):
    assert released(counts).scores(unit_rows(AXES[9] + 0.15 * AXES[0])).label == "mug"


def test_landmarks_that_their_own_photos_often_miss_are_not_used():
    generator, truth = np.random.default_rng(0), np.arange(30) % 3
    assert not fit_landmarks(0.5 * AXES[truth] + generator.normal(size=(30, WIDTH)), truth, 3).any()


def test_a_faint_likeness_to_the_home_s_examples_does_not_name_an_unfamiliar_picture():
    head, taught = released(), AXES[9]
    fit = PersonalFit(head)
    fit.label(b"a", "teddy")
    fit.place({b"a": taught})
    near, faint = (unit_rows(taught + distance * AXES[10] + 0.01 * AXES[0]) for distance in (0.7, 2.0))
    assert [fit.solve().scores(row, head.scores(row)).label for row in (near, faint)] == ["teddy", None]
