"""Whether a site is a copy of production, and how the record of the real site follows a change.

A site is a copy when its database and its settings both differ from the record. When only one of them differs, the
record follows. It keeps the settings of every process that uses the real database, because a worker's settings may
differ from the web server's, and old and new settings take turns during a deploy.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

_DAY = 86400.0
_DAYS_REMEMBERED = 30
_MOST_REMEMBERED = 20


@dataclass(frozen=True, kw_only=True)
class Database:
    """A database as one process sees it. A part that cannot be read is empty."""

    name: str
    address: str
    server: str = ""  # The server's lasting identifier, which a physical snapshot keeps.
    object_ids: str = ""  # These change in a dump and restore. They stand in for a `server` that may not be read.
    instance: str = ""  # This names the running server, so no snapshot shares it. It changes at a restart.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that tell one site from another."""

    key: str  # A salted digest of SECRET_KEY.
    hosts: tuple[str, ...]
    debug: bool


@dataclass(frozen=True)
class Here:
    """What this process is."""

    database: Database
    settings: Settings
    fallback_keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Member:
    """The settings of a process that has used the real database."""

    settings: Settings
    last_day: int
    # A process with DEBUG on, beside others that have it off, may be a developer's laptop. Those settings must not
    # vouch for another database later.
    guest: bool = False


@dataclass(frozen=True, kw_only=True)
class Record:
    """Who the real site is."""

    salt: str
    database: Database
    addresses: tuple[str, ...]  # Every address by which that database has been reached.
    members: tuple[Member, ...]  # The most recently seen comes last.
    day: int = 0  # Only days on which the site was up are counted, so that downtime forgets no member.
    day_began: float


class Difference(StrEnum):
    KEY = "key"
    HOSTS = "hosts"
    DEBUG = "debug"


def first_record(here: Here, salt: str, now: float) -> Record:
    database, members = here.database, (Member(here.settings, 0),)
    return Record(salt=salt, database=database, addresses=(database.address,), members=members, day_began=now)


def is_same_database(record: Record, database: Database) -> bool:
    known = record.database
    if database.name != known.name:
        return False
    both_identified = database.server and known.server
    if database.server != known.server if both_identified else database.object_ids != known.object_ids:
        return False
    # A physical snapshot passes the tests above. It has another address, and another running server.
    return database.address in record.addresses or bool(known.instance and database.instance == known.instance)


def why_copy(record: Record, here: Here) -> list[Difference]:
    """How the settings of a copy differ from the closest recorded ones. The list is empty for the real site."""
    if is_same_database(record, here.database):
        return []
    return min((_differences(member.settings, here) for member in record.members if not member.guest), key=len)


def followed(record: Record, here: Here, now: float) -> Record:
    """The record once the real site has been seen as `here`. It is equal to `record` if there is nothing to write."""
    new = record
    if abs(now - record.day_began) >= _DAY:
        new = replace(new, day=record.day + 1, day_began=now)
    new, seen = replace(new, members=_members(new, here.settings)), here.database
    if not is_same_database(record, seen):
        # The old addresses are dropped, because the old server may be used for staging next.
        return replace(new, database=seen, addresses=(seen.address,))
    # A process whose role may read less than another's must not erase what the other has recorded.
    server, instance = seen.server or record.database.server, seen.instance or record.database.instance
    new = replace(new, database=replace(seen, address=record.database.address, server=server, instance=instance))
    # A full list changes only with some other write, or a large fleet would rewrite the record without end.
    if seen.address not in record.addresses and (len(record.addresses) < _MOST_REMEMBERED or new != record):
        new = replace(new, addresses=(*record.addresses, seen.address)[-_MOST_REMEMBERED:])
    return new


def _differences(known: Settings, here: Here) -> list[Difference]:
    own = here.settings
    found = {
        Difference.KEY: known.key not in (own.key, *here.fallback_keys),
        Difference.HOSTS: (known.hosts or own.hosts) and set(known.hosts).isdisjoint(own.hosts),
        Difference.DEBUG: own.debug and not known.debug,
    }
    return [difference for difference, differs in found.items() if differs]


def _members(record: Record, settings: Settings) -> tuple[Member, ...]:
    members = list(record.members)
    if not any(each.settings == settings and each.last_day == record.day for each in members):
        members = [*(each for each in members if each.settings != settings), Member(settings, record.day)]
    if not settings.debug:
        members = [replace(each, guest=each.settings.debug) for each in members]
    return tuple(each for each in members if record.day - each.last_day <= _DAYS_REMEMBERED)[-_MOST_REMEMBERED:]
