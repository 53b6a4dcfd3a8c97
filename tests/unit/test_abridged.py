"""Lists of ranks and steps stay short enough to read."""

import pytest

from flagprof.config.selection import abridged, compact


@pytest.mark.parametrize("numbers", [[], [3], range(16_384), [*range(8), 56], range(0, 128, 8)])
def test_a_list_of_few_spans_is_written_whole(numbers):
    assert abridged(numbers) == compact(numbers)


def test_a_long_list_gives_its_beginning_its_end_and_its_length():
    assert abridged(range(0, 16_384, 8)) == "0,8,16,24,32,40,...,16376 (2,048 in all)"
    pairs = (rank for rank in range(200) if rank % 10 < 2)
    assert abridged(pairs) == "0-1,10-11,20-21,30-31,40-41,50-51,...,190-191 (40 in all)"
