"""The problems that belong to the whole site, and to no one task."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from django.utils.translation import gettext as _

from maintenance import conf, queues, text
from maintenance.declare import registry
from maintenance.rules import commands, words
from maintenance.rules.health import GRACE
from maintenance.rules.job_id import JobId
from maintenance.rules.options import WATCHDOG
from maintenance.store import copies, file_removals, outbox
from maintenance.watch.channel_health import ChannelReport
from maintenance.watch.cluster_health import ClusterReport

REDIS_DOWN, CLUSTER_DOWN = "redis_down", "cluster_down"
CHANNEL_FAILING, MISCONFIGURED = "channel_failing", "misconfigured"


@dataclass(frozen=True)
class SiteProblem:
    kind: str
    why: str
    service: str = ""  # The cluster or channel, if the problem is with one.
    alerts: bool = True  # False while it may yet pass by itself.


def of_database(write_error: BaseException | None) -> Iterator[SiteProblem]:
    if write_error:
        why = _("Nothing can run, because the database is read-only: %(error)s") % {"error": text.describe(write_error)}
        yield SiteProblem("database_read_only", why)


def of_copy(copy: copies.Copy | None) -> Iterator[SiteProblem]:
    if copy:
        yield SiteProblem("copy", words.why_copy(copy.differences), alerts=False)  # store/copies.py raises its alert.


def of_redis(reachable: bool | None) -> Iterator[SiteProblem]:
    if reachable is False:
        why = _("Redis is unreachable. Tasks still run safely, using locks in the database. Check the Redis server.")
        yield SiteProblem(REDIS_DOWN, why)


def of_clusters(clusters: list[ClusterReport], now: float) -> Iterator[SiteProblem]:
    # The watchdog can run on any live cluster, so its own may be down if no other task needs that one.
    any_live = any(cluster.live for cluster in clusters)
    tasks = [task for task in registry.tasks().values() if task.enabled and not (task.name == WATCHDOG and any_live)]
    needed = {task.cluster for task in tasks}
    for cluster in clusters:
        if cluster.name in needed and cluster.configured and cluster.swept_at and not cluster.live:
            why = _("The %(queue)s workers of %(name)r have stopped. They were last seen %(when)s.")
            why %= {"queue": queues.get().label, "name": cluster.name, "when": words.relative(cluster.swept_at, now)}
            yield SiteProblem(CLUSTER_DOWN, f"{why} {cluster.how_to_start}", cluster.name)


def of_settings() -> Iterator[SiteProblem]:
    if error := conf.get().mode_error:
        why = _("Visits start no task until this setting is corrected: %(error)s") % {"error": error}
        yield SiteProblem(MISCONFIGURED, why)
    elif errors := [*conf.get().errors, *registry.errors()]:
        why = _("A setting is being ignored: %(error)s To list all such mistakes, run `python manage.py check`.")
        yield SiteProblem(MISCONFIGURED, why % {"error": errors[0]})


def of_waiting_alerts(now: float) -> Iterator[SiteProblem]:
    if outbox.undelivered().filter(raised__lt=now - GRACE).exists():
        why = _("Alerts have waited over 10 minutes for delivery. To see what holds them up, %(test)s.")
        yield SiteProblem("undelivered", why % {"test": commands.step("test-alert")})


def of_files(now: float, switched_off: Collection[str]) -> Iterator[SiteProblem]:
    """The files of a task that is switched off are not tried, so their last error may be long out of date."""
    stuck = [each for each in file_removals.stuck(now - GRACE) if JobId.parse(each.task).task not in switched_off]
    if stuck:
        why = _(
            "Files of deleted rows have waited over 10 minutes to be removed from storage. Files waiting: %(count)s. "
            "The error was: %(error)s Fix the cause, and they are removed automatically."
        )
        details = {"count": sum(each.files for each in stuck), "error": words.sentence(stuck[0].error)}
        yield SiteProblem("files_not_removed", why % details)


def of_channels(channels: Iterable[ChannelReport], now: float) -> Iterator[SiteProblem]:
    for channel in channels:
        if channel.unwell:
            yield SiteProblem(CHANNEL_FAILING, channel.why(now), channel.name, alerts=channel.lasting)
