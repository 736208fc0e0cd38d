"""Messages between a solver and its blocks that the extension cannot read."""

import pytest

from rankfold import _rankfold


def test_a_message_from_another_build_is_refused_by_its_version():
    message = b"\x079.9.9/7"
    with pytest.raises(ValueError, match=r"from the build 9\.9\.9/7 .* Install the same"):
        _rankfold.add_sums(message, message)


@pytest.mark.parametrize("message", [b"", b"\x07Unk", b"\x02\xff\xff"])
def test_a_damaged_message_is_refused(message):
    with pytest.raises(ValueError, match="is damaged"):
        _rankfold.add_sums(message, message)
