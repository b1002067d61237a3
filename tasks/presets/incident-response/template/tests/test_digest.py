from switchboard import digest


def test_day_of():
    assert digest.day_of(1_710_000_000) == "2024-03-09"


def test_a_quiet_day_has_only_a_title():
    assert digest.render([], "2024-03-09") == ["Digest for 2024-03-09"]
