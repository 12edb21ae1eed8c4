"""`count` speaks in whole sentences, and of the cost of queries only where they recur."""

import pytest

from ortpatch.formats.results import Totals
from ortpatch.measure.counting import Count

COST = "A query costs this much."


def in_words(queries, plans=1, on_new_shapes=None):
    """On the null device. `on_new_shapes` is known only for a Python program."""
    fields = dict.fromkeys(Count.model_fields)
    fields |= {"device": "null", "observable": True, "exit_status": 0, "query_cost": COST}
    fields |= {"calls": queries, "queries": queries, "plans": plans}
    fields |= {"settings": [], "warnings": [], "answer": []}
    if on_new_shapes is not None:
        fields["startup"] = Totals.of(queries - on_new_shapes, plans, 0, 0)
        fields["shape_changes"] = Totals.of(on_new_shapes, 0, 0, 0)
    return Count(**fields).in_words()


def test_one_is_singular():
    assert "1 call to" in in_words(1)
    assert "ORT built 1 cuDNN plan." in in_words(1)
    assert "At start-up: 1 query and 1 cuDNN plan." in in_words(1, on_new_shapes=0)
    assert "At start-up: 1,200 queries and 0 cuDNN plans." in in_words(1200, plans=0, on_new_shapes=0)


@pytest.mark.parametrize(("once", "recurring"), [((1, None), (5, None)), ((2, 0), (2, 1))])
def test_the_cost_of_queries_is_left_out_if_they_came_only_at_start_up(once, recurring):
    assert COST not in in_words(once[0], on_new_shapes=once[1])
    assert COST in in_words(recurring[0], on_new_shapes=recurring[1])
