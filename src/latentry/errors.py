"""The one exception that the command line prints without a traceback."""


class UserError(Exception):
    """A fault that the user can fix. Its message names the cause and the fix."""
