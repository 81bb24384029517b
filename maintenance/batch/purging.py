"""Decides how a purge's page is deleted: in one transaction, without its protected rows, in order, or in many."""

import math
import time
from collections.abc import Sequence, Sized
from functools import partial
from typing import Any

from django.db.models import ProtectedError, RestrictedError

from maintenance.batch.commit import Committer, Write
from maintenance.batch.deleting import collecting, relations
from maintenance.batch.deleting.collecting import TooLarge
from maintenance.batch.deleting.obstacles import Obstacles, Plan
from maintenance.batch.deleting.relations import Action
from maintenance.batch.deleting.trees import LargeTree
from maintenance.batch.exits import Exits
from maintenance.batch.large_rows import LargeRow
from maintenance.batch.sources.base import Handled, Span
from maintenance.batch.sources.purge import PurgeSource
from maintenance.rules.progress import Progress
from maintenance.rules.result import Reason
from maintenance.run.active import ActiveRun
from maintenance.run.endings import RunFailed
from maintenance.store import ledger, outbox, partly_deleted

_PROTECTED = (ProtectedError, RestrictedError)
_SHARE_OF_PAGE_TIME = 0.7  # A tree needs thousands of transactions, so each leaves more room for a slow moment.


class Unfinished(BaseException):
    """The run must stop between two transactions of one page. The page has not failed, and comes again."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Purging:
    def __init__(self, run: ActiveRun, source: PurgeSource, commits: Committer, exits: Exits) -> None:
        if source.refusal:
            raise RunFailed(f"Nothing was deleted. {source.refusal}")
        self._run, self._commits, self._exits, self._name = run, commits, exits, run.task.name
        self._obstacles: dict[PurgeSource, Obstacles] = {}
        self._began = self._first_deleted = 0.0  # When work on the present page began, and first deleted something.
        self.page_limit = math.inf  # How many rows are likely to fit in one transaction with their dependants.
        self.share = 1.0  # The part of the run's budget that may be spent.
        source.partly_deleted = partial(partly_deleted.refs, self._name)

    @property
    def _source(self) -> PurgeSource:
        """A failed item may be read from another source than the rest of the pass."""
        assert isinstance(self._commits.source, PurgeSource)
        return self._commits.source

    def unfinished_rows(self) -> list[Any]:
        """Return the partly deleted rows, apart from those that wait in the ledger."""
        source, found = self._source, []
        for ref in source.partly_deleted() if source.tree.relations else ():
            if (row := source.row_of(ref)) is None:
                self._commits.save(self._commits.progress, partial(partly_deleted.drop, self._name, ref))
            elif not ledger.among(self._name, ref.model, [ref.digest]):
                found.append(row)
        return found

    def handle(self, items: Sized, progress: Progress, remove_entry: Write | None) -> BaseException | None:
        """Delete a page and commit `progress`, as Committer.handle() does. Raises Unfinished if the run must stop."""
        source, commits = self._source, self._commits
        if isinstance(items, Span):
            return self._at_once(items, progress, remove_entry)
        assert isinstance(items, list)
        self._began, self._first_deleted, retry = time.monotonic(), 0.0, remove_entry is not None
        resumes = len(items) == 1 and self._fingerprint(items[0]) is not None
        # Where the site's code does the deleting, it may remove the protecting rows itself, so it is tried first.
        plan = self._plan(items) if source.obstacles_are_known and not resumes else Plan()
        if not (resumes or plan.groups or plan.circle):
            error = self._at_once(items, progress, remove_entry, plan.blocked)
            if len(items) > 1 or not isinstance(error, (TooLarge, *_PROTECTED)):
                return error
            if isinstance(error, _PROTECTED):
                plan = self._plan(items) if isinstance(error, RestrictedError) else Plan()
                if not (plan.groups or plan.circle):
                    return self._at_once(items, progress, remove_entry, {items[0].pk: self._relation(error)})
        done, in_order = commits.done, bool(plan.groups or plan.circle)
        if error := self._in_order(plan, items, retry) if in_order else self._from_leaves(items[0], retry):
            return error
        progress = progress.succeeded() if commits.done > done else progress
        if error := commits.commit(items, progress, remove_entry, partial(self._pass_over, items, plan.blocked)):
            return error
        commits.settle(len(plan.blocked) if in_order else 1)
        return None

    def _at_once(
        self, items: Any, progress: Progress, remove_entry: Write | None, blocked: dict[Any, str] | None = None
    ) -> BaseException | None:
        """Delete a page in one transaction, and pass over its blocked rows."""
        source, commits = self._source, self._commits

        def without_blocked() -> Handled:
            assert blocked
            self._pass_over(items, blocked)
            rest = [item for item in items if item.pk not in blocked]
            return source.handle(rest, commits.handler, retry=remove_entry is not None) if rest else Handled(0)

        source.work = 0.0
        error = commits.commit(items, progress, remove_entry, without_blocked if blocked else None)
        if isinstance(error, TooLarge):
            self.page_limit = max(len(items) // 4, 1)
        elif not error:
            commits.settle(len(items))
            fitting = 0.8 * len(items) * collecting.SHORT_TRANSACTION / source.work if source.work else math.inf
            self.page_limit = max(fitting, 1)
        return error

    def _in_order(self, plan: Plan, items: list[Any], retry: bool) -> BaseException | None:
        """Delete rows that restrict one another, each before those that it restricts. Some lie outside the page."""
        source, commits, own = self._source, self._commits, {item.pk: item for item in items}
        page_size = min(self.page_limit, relations.KEYS_PER_QUERY)

        def delete(keys: list[Any], *, together: bool = False) -> BaseException | None:
            self._stop_if_due()
            rows = [own[key] for key in keys if key in own] + list(source.among([k for k in keys if k not in own]))
            source.turn_to(rows)
            work = partial(source.delete_rows, rows, commits.handler, retry=retry, together=together)
            error = commits.commit(rows, commits.progress, None, work) if rows else None
            if isinstance(error, TooLarge) and len(rows) == 1:
                error = self._from_leaves(rows[0], retry)
            elif isinstance(error, (TooLarge, *_PROTECTED)) and len(rows) > 1 and not together:
                return next(filter(None, (delete([row.pk]) for row in rows)), None)
            elif isinstance(error, _PROTECTED):
                plan.blocked |= dict.fromkeys(own.keys() & keys, self._relation(error))
                return None
            if not error:
                self._made_progress()
                commits.settle(len(rows))
            return error

        for group in plan.groups:
            while group:
                size = max(int(min(page_size, self._exits.room(self.share))), 1)
                if error := delete(group[:size]):
                    return error
                group = group[size:]
        return delete(plan.circle, together=True) if plan.circle else None

    def _from_leaves(self, root: Any, retry: bool) -> BaseException | None:
        """Delete one row's tree in many transactions."""
        source, commits, seconds = self._source, self._commits, self._run.request.pace.page_seconds
        tree = LargeTree(source.tree, source.alias, root, seconds * _SHARE_OF_PAGE_TIME)
        source.turn_to([root])
        row = LargeRow(self._run, source, tree, root, retry)
        while not row.is_over:
            began = time.monotonic() - commits.rested
            if error := commits.commit([], commits.progress, None, row.step):
                if not isinstance(error, _PROTECTED):
                    return error
                give_up = partial(self._give_up, row, root, self._relation(error))
                return commits.commit([], commits.progress, None, give_up)
            row.committed()
            tree.took(time.monotonic() - commits.rested - began)
            if tree.work:
                self._made_progress()
            if not row.is_over:
                self._stop_if_due(row_is_allowed=True)
        return None

    def _give_up(self, row: LargeRow, root: Any, relation: str) -> Handled:
        row.abandon(f"it has since become protected through {relation}")
        return self._pass_over([root], {root.pk: relation})

    def _pass_over(self, items: Sequence[Any], blocked: dict[Any, str]) -> Handled:
        """Count the protected rows, in the transaction that moves the cursor past them."""
        effects, label = self._run.effects, self._source.tree.root._meta.label
        effects.blocked += len(blocked)
        self._commits.spared([item for item in items if item.pk in blocked])
        for relation in sorted({*blocked.values()}):
            message = (
                f"Some rows of {label} were not deleted, because {relation} protects them or their dependants. "
                "They are skipped for as long as that is so."
            )
            effects.notices.append(partial(outbox.notify, self._run.task.task_name, f"protected {relation}", message))
        return Handled(0)

    def _plan(self, items: list[Any]) -> Plan:
        source, check_in = self._source, self._run.heartbeat.check_in
        if source not in self._obstacles:
            self._obstacles[source] = Obstacles(source.tree, source.alias, source.keys_among, check_in)
        return self._obstacles[source].plan([item.pk for item in items])

    def _relation(self, error: BaseException) -> str:
        """Name what refused a delete. Django's error has the protecting rows, but names their fields only in words."""
        rows = error.args[1] if len(error.args) > 1 else ()
        models = {type(row) for row in rows or () if hasattr(row, "_meta")}
        guards = self._source.tree.with_action(Action.PROTECT, Action.RESTRICT, Action.CUSTOM)
        labels = {each.label for each in guards if each.model in models} or {each._meta.label for each in models}
        return " or ".join(sorted(labels)) or "the site's own code"

    def _fingerprint(self, root: Any) -> str | None:
        source = self._source
        return partly_deleted.fingerprint(self._name, source.ref_of(root)) if source.tree.relations else None

    def _made_progress(self) -> None:
        self._first_deleted = self._first_deleted or time.monotonic()
        self._exits.made_progress = True

    def _stop_if_due(self, *, row_is_allowed: bool = False) -> None:
        """The next run must find its way to the leaves again, so a run deletes for at least as long as that took."""
        stop = self._exits.reached(self.share)
        if stop is Reason.NEEDS_APPROVAL and row_is_allowed:  # The brake limits how many rows are begun.
            return
        first = self._first_deleted
        if stop and (stop is not Reason.BUDGET or (first and time.monotonic() - first >= first - self._began)):
            raise Unfinished(stop)
