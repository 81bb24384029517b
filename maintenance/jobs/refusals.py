"""Why an operation was not done."""


class Refused(Exception):
    """The request makes no sense for this task."""


class Held(Refused):
    """A run holds the task."""
