"""Messages between a solver and its blocks that the extension cannot read."""

import pytest

from rankfold import _rankfold


def test_a_pass_from_another_build_is_named():
    message = b"\x07Unknown"
    with pytest.raises(ValueError, match=r"does not know the pass Unknown\. Install the same"):
        _rankfold.add_sums(message, message)


@pytest.mark.parametrize("message", [b"", b"\x07Unk", b"\x02\xff\xff"])
def test_a_damaged_message_is_refused(message):
    with pytest.raises(ValueError, match="is damaged"):
        _rankfold.add_sums(message, message)
