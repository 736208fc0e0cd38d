"""The error for a file that changes under a call."""


def changed(first_row: int | None = None) -> ValueError:
    place = "" if first_row is None else f", in the block that starts at row {first_row}"
    return ValueError(
        f"X changed while it was being read{place}: its file was rewritten or cut short. Let the "
        "writer finish, open the file again, and repeat the call."
    )
