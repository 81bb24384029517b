"""Why an operation was not done."""


class Refused(Exception):
    """The request makes no sense for this task."""


class Held(Refused):
    """The operation has to wait, because a run or an open transaction holds the task."""
