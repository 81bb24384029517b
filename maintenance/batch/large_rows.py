"""Keeps to the decision to delete a row with a large tree, unless a visitor revives the row."""

from collections.abc import Callable
from functools import partial
from typing import Any

from maintenance import text
from maintenance.batch.deleting.trees import LargeTree
from maintenance.batch.sources.base import Handled
from maintenance.batch.sources.purge import PurgeSource
from maintenance.run.active import ActiveRun
from maintenance.store import outbox, partly_deleted


class LargeRow:
    def __init__(self, run: ActiveRun, source: PurgeSource, tree: LargeTree, root: Any, retry: bool) -> None:
        self._run, self._source, self._tree, self._root, self._retry = run, source, tree, root, retry
        self._name, self._ref = run.task.name, source.ref_of(root)
        self._take_fingerprint = source.fingerprinting(root)
        self._stored = partly_deleted.fingerprint(self._name, self._ref)
        self._outcome: tuple[str | None, bool] | None = None  # The stored fingerprint and is_over, after the commit.
        self.is_over = False

    def step(self) -> Handled:
        """Make one transaction's deletes."""
        if self._outcome:  # The last step was rolled back.
            self._tree.start_over()
        self._outcome = (None, True)
        if (fingerprint := self._take_fingerprint()) is None:
            self._at_commit(partly_deleted.drop, self._ref)
            return Handled(0)
        # The rule may read the dependants, so it is applied again only if someone has changed the row itself.
        if fingerprint != self._stored and not self._source.still_matches(self._root, retry=self._retry):
            self.abandon("someone has since changed it, so that it no longer matches the purge")
            return Handled(0)
        if self._stored is None and not (self._run.task.atomic and self._source.alias == self._run.alias):
            # The deletes will not commit together with this record, so the record commits before them.
            self._store(fingerprint)
            return Handled(0)
        with self._source.counting_others([self._root]) as others:
            gone = self._tree.prune()
        if gone:
            self._at_commit(partly_deleted.drop, self._ref)
        elif self._tree.work or self._stored:
            self._store(self._take_fingerprint() or "")  # Receivers and SET_NULL may have changed the row.
        else:
            self._outcome = (None, False)
        return Handled(gone + sum(others))

    def committed(self) -> None:
        assert self._outcome
        (self._stored, self.is_over), self._outcome = self._outcome, None

    def abandon(self, why: str) -> None:
        if self._stored is not None:
            row = f"{self._source.tree.root._meta.label} {text.line(self._ref.key, 100)}"
            message = f"{row} is partly deleted. Some of its dependants are gone, but {why}. The rest have been kept."
            self._at_commit(partly_deleted.drop, self._ref)
            self._at_commit(outbox.add, "notice", message)

    def _store(self, fingerprint: str) -> None:
        if fingerprint != self._stored:
            self._at_commit(partly_deleted.put, self._ref, fingerprint)
        self._outcome = (fingerprint, False)

    def _at_commit(self, write: Callable[..., Any], *arguments: Any) -> None:
        """The package's own rows are written with the run's progress, and are not counted among the deletes."""
        self._run.effects.notices.append(partial(write, self._name, *arguments))
