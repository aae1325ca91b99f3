"""Why a front end turns a call or an event away. Each wire has a status for each."""


class Refused(Exception):
    """Its message is safe to show to the caller."""


class Invalid(Refused):
    pass


class Unauthenticated(Refused):
    pass


class Forbidden(Refused):
    pass


class Overloaded(Refused):
    def __init__(self) -> None:
        super().__init__("this front end is overloaded: try again, or try another")


class NotStored(Refused):
    """A hook that should have rewritten the event before storage failed."""


class QueueUnavailable(Refused):
    def __init__(self) -> None:
        super().__init__("the queue did not confirm the event, which may still have been stored")
