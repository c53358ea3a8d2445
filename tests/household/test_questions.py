import pytest
from numpy.testing import assert_array_equal

from edge_sdk.errors import InputError
from edge_sdk.household.questions import DAY_SECONDS, OPEN_DAYS, Candidate, Questions
from tests.device.makers import Home, make_picture

NOW, WEEK = 1_800_000_000, OPEN_DAYS * DAY_SECONDS


@pytest.fixture
def database():
    with Home() as home:
        yield home.database


@pytest.fixture
def questions(database):
    return Questions(database, 3, 30)


def see(questions, *seconds, doubt=0.5):
    for second in seconds:
        questions.consider(Candidate(str(second), NOW + second, doubt, "mug", make_picture()))
        questions.save(NOW + second)


def open_ids(questions, second):
    return [question.id for question in questions.open_questions(NOW + second)]


def test_an_unsure_frame_becomes_a_question_with_its_exact_pixels(questions):
    picture = make_picture(side=200)
    questions.consider(Candidate("first", NOW, 0.5, "mug", picture))
    (question,) = questions.open_questions(NOW)
    assert (question.id, question.suggestion) == ("first", "mug")
    assert_array_equal(question.image, picture)
    assert_array_equal(questions.picture("first"), picture)


def test_a_sure_frame_is_not_asked_about(questions):
    see(questions, 0, doubt=0.1)
    see(questions, 1)
    assert open_ids(questions, 1) == ["1"]


def test_each_sighting_keeps_its_least_sure_frame(questions):
    for second, doubt in {0: 0.5, 1: 0.9, 29: 0.6, 30: 0.4, 31: 0.3}.items():
        see(questions, second, doubt=doubt)
    assert open_ids(questions, 31) == ["1", "30"]


def test_the_least_sure_sightings_are_asked_about_and_no_others_are_kept(database, questions):
    for number, doubt in enumerate((0.3, 0.9, 0.4, 0.5, 0.8, 0.3, 0.7, 0.6)):
        see(questions, 100 * number, doubt=doubt)
    assert len(database.query("SELECT id FROM questions")) == 3
    assert open_ids(questions, 800) == ["100", "400", "600"]


def test_a_program_that_keeps_asking_gets_the_least_sure_frame_of_each_wait(questions):
    see(questions, 0, 100, 200)
    asked = set(open_ids(questions, 200))
    for second in range(1000, 29_500, 1000):
        see(questions, second, doubt=0.9 if second == 7000 else 0.5)
        later = set(open_ids(questions, second)) - asked
        assert later == (set() if second < 200 + DAY_SECONDS / 3 else {"7000"})
    assert later


def test_a_frame_touches_no_disk_and_a_dull_sighting_writes_nothing(database, questions):
    questions.consider(Candidate("first", NOW, 1.0, None, make_picture()))
    assert database.query("SELECT id FROM questions") == []
    see(questions, 100, 200, 300)
    written = database.query("SELECT total_changes()")
    see(questions, *range(400, 4000, 100))
    assert database.query("SELECT total_changes()") == written


def test_the_allowance_holds_across_a_restart(database, questions):
    see(questions, 0, 100, 200)
    assert len(open_ids(questions, 200)) == 3
    see(restarted := Questions(database, 3, 30), 300, 400, 500, 600)
    assert len(open_ids(restarted, 600)) == 3
    assert len(open_ids(restarted, 5 * DAY_SECONDS)) == 6


@pytest.mark.parametrize("closed_after", [0, 100, 300])
def test_an_answer_or_a_reaction_changes_no_other_question(closed_after):
    def asked(closed):
        with Home() as home:
            questions = Questions(home.database, 3, 30)
            for second, doubt in {0: 0.9, 10: 0.8, 100: 0.5, 200: 0.6, 300: 0.4, 400: 0.7}.items():
                see(questions, second, doubt=doubt)
                if second == closed_after:
                    questions.close(closed)
            return open_ids(questions, 400)

    assert asked("nothing") == ["0", "200", "400"]
    assert asked("0") == ["200", "400"]


def test_a_home_can_ask_for_no_questions(database):
    see(questions := Questions(database, 0, 30), 0)
    assert open_ids(questions, 0) == []


def test_a_question_expires_after_a_week(database, questions):
    see(questions, 0)
    assert open_ids(questions, 0) == open_ids(questions, WEEK) == ["0"]
    assert open_ids(questions, WEEK + 1) == []
    assert database.query("SELECT id FROM questions") == []


def test_a_clock_that_falls_back_to_1970_loses_no_question_and_stops_none(questions):
    see(questions, 0, 100, 200)
    before = open_ids(questions, 200)
    see(questions, -NOW)
    assert open_ids(questions, -NOW) == [str(-NOW), *before]


def test_a_clock_that_keeps_falling_back_cannot_fill_the_disk(database, questions):
    for day in range(40):
        see(questions, *(100 * number - day * DAY_SECONDS for number in range(5)))
        open_ids(questions, 400 - day * DAY_SECONDS)
    assert len(database.query("SELECT id FROM questions")) <= 3 * (OPEN_DAYS + 1)


@pytest.mark.parametrize("name", ["0", "never asked", None])
def test_an_answered_or_unknown_question_is_refused_by_name(questions, name):
    see(questions, 0)
    open_ids(questions, 0)
    questions.close("0")
    with pytest.raises(InputError, match=f"{name!r} is unknown"):
        questions.picture(name)
