import pytest

from convertkit import BadInput
from convertkit.rows.agreement import difference

CLASSES = {"label": "Yes", "score": 0.7, "scores": {"No": 0.3, "Yes": 0.7}}
ENTITY = {"text": "Bern", "label": "LOC", "score": 0.9, "start": 3, "end": 7}
TAGS = {
    "words": [{"word": "in", "label": "O"}, {"word": "Bern", "label": "B-LOC"}],
    "entities": [ENTITY],
}
SPAN = {"answer": "Bern", "score": 0.5, "start": 3, "end": 7}
MASKS = {"masks": [[{"token": "city", "id": 9, "score": 0.4}]]}


@pytest.mark.parametrize(
    ("old", "new", "agrees", "reproduces"),
    [
        ({"label": "yes"}, CLASSES, True, True),
        ({"label": "1.0"}, CLASSES, True, True),
        ({"label": 0}, CLASSES, False, False),
        ({"label": "1", "score": 0.7034}, CLASSES, True, False),
        ({"scores": [0.3, 0.7]}, CLASSES | {"scores": {"No": 0.296, "Yes": 0.704}}, True, True),
        ({"scores": {"No": 0.4, "Yes": 0.6}}, CLASSES, True, False),
        (
            {"label": "No"},
            {**CLASSES, "score": 0.5001, "scores": {"No": 0.4999, "Yes": 0.5001}},
            False,
            True,
        ),
        ({"score": 3.1234}, {"score": 3.15}, True, False),
        ({"score": 3.1234}, {"score": 3.5}, False, False),
        ({"entities": [ENTITY]}, TAGS, True, True),
        ({"entities": [ENTITY | {"label": "PER"}]}, TAGS, False, False),
        ({"entities": []}, TAGS, False, False),
        ({"words": ["O", "B-LOC"]}, TAGS, True, True),
        ({"answer": "Bern"}, SPAN, True, True),
        (SPAN | {"start": 20}, SPAN, False, False),
        ({"embedding": [0.6123, 0.8]}, {"embedding": [0.6, 0.8]}, True, False),
        ({"embedding": [0.8, 0.6]}, {"embedding": [0.6, 0.8]}, False, False),
        ({"masks": [["town"]]}, MASKS, False, False),
        (MASKS, MASKS, True, True),
        ({"text": "A cat. "}, {"text": "A cat."}, True, True),
        ({"text": "A dog."}, {"text": "A cat."}, False, False),
    ],
)
def test_each_head_has_its_measure(old, new, agrees, reproduces):
    found = difference(old, new)
    assert (found.agrees, found.reproduces) == (agrees, reproduces)


def test_answers_of_another_kind_are_not_compared_and_wrong_ones_are_named():
    assert difference({"label": "x"}, {"embedding": [1.0]}) is None
    with pytest.raises(BadInput, match=r"'maybe' is none of the bundle's labels.*No, Yes"):
        difference({"label": "maybe"}, CLASSES)
    with pytest.raises(BadInput, match="its scores does not have the form"):
        difference({"scores": [1, 2, 3]}, CLASSES)
