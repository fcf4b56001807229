"""The one error that users can fix themselves."""


class InputError(Exception):
    """A bad call or bad input. The message names the file, the column or line, and the fix."""
