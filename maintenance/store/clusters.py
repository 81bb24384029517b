"""Which clusters are alive, by our own stamps."""

from collections.abc import Iterable

from maintenance import queues
from maintenance.rules.state import State
from maintenance.store import clock, facts, jobs
from maintenance.store.facts import Kind

LIVE_FOR = 180.0


def stamp(name: str) -> None:
    facts.put(Kind.CLUSTER, name, key=name)


def live(name: str, stamped: float | None, known: Iterable[State]) -> bool:
    """A cluster whose workers are all busy cannot stamp, so a live run counts too."""
    if queues.get().why_unusable(name) or stamped is None:
        return False
    if clock.now() - stamped < LIVE_FOR:
        return True
    return any(state.running and state.owner and state.owner.cluster == name for state in known)


def is_live(name: str) -> bool:
    if queues.get().why_unusable(name) or not (stamped := facts.get(Kind.CLUSTER, name)):
        return False
    return live(name, stamped.seen, []) or live(name, stamped.seen, jobs.read_all().values())
