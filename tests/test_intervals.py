import pytest

from cifar10.intervals import compute_wilson_interval, format_accuracy


def test_wilson_interval_matches_newcombe_example():
    assert compute_wilson_interval(81 / 263, 263) == pytest.approx([0.2553, 0.3662], abs=1e-4)


def test_interval_is_shown_under_200_images():
    assert format_accuracy(1, 2) == "100.00% [34%, 100%]"
    assert format_accuracy(0.5, 199, decimals=0) == "50% [43%, 57%]"
    assert format_accuracy(0.5, 200) == "50.00%"
