"""The package's exceptions and its warning."""


class RegroomError(RuntimeError):
    """The base of every error that regroom raises."""


class ArgumentError(RegroomError, ValueError):
    """A function of this package was given an argument that it cannot take."""


class InputError(RegroomError):
    """A kernel, a file or the settings cannot be read, or too little is known of a launch."""


class GoalError(RegroomError):
    """A kernel cannot be brought to its goal, or cannot be rewritten safely."""


class ToolError(RegroomError):
    """The `regroom` command, or a tool that it runs, is missing or has failed."""


class RegroomWarning(UserWarning):
    """regroom has left a kernel as it was, or has something else to say about it."""
