"""The one error that users are meant to see."""


class UserError(Exception):
    """A problem that the user can mend. Its message names the place, the cause and the way out."""
