from fitdoctor.core.evidence import Point
from fitdoctor.diagnosis.limits import doubled


def test_more_rows_are_expected_to_help_only_while_there_is_a_gap():
    falling = [Point(100, 0.2, 2.0), Point(200, 0.3, 1.4)]
    assert doubled([*falling, Point(400, 0.4, 1.0)]).error < 0.9
    assert doubled([*falling, Point(400, 0.99, 1.0)]).error == 0.99
