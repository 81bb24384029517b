"""What a purge would delete, as a value and in plain sentences."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from django.utils.translation import gettext as _
from django.utils.translation import ngettext


@dataclass(frozen=True, kw_only=True)
class Deletions:
    """It is stored with `asdict()`, and read with `Deletions(**stored)`."""

    model: str = ""  # The label of the purged model. A purge of files has none.
    roots: int = 0  # The purge's own rows or files that would go, without the protected ones.
    table: int | None = None  # The rows in that table, or the files in that folder, if they could be counted.
    deletes: dict[str, int] = field(default_factory=dict)  # Rows by model label, including the roots.
    updates: dict[str, int] = field(default_factory=dict)  # Rows that stay but lose a reference, by "app.Model.field".
    files: int = 0
    blocked: int = 0  # The purge's own rows that are protected.
    blocked_by: list[str] = field(default_factory=list)  # The relations that protect them, as "app.Model.field".
    samples: list[str] = field(default_factory=list)
    estimate: bool = False  # Whether counting was cut short.
    one_transaction: str = ""  # A sentence that says why a tree cannot be deleted in several transactions.
    notes: list[str] = field(default_factory=list)

    @property
    def total(self) -> int:
        return sum(self.deletes.values()) if self.model else self.files

    @property
    def share(self) -> float | None:
        return min(self.roots / self.table, 1.0) if self.table else None


def sentences(found: Deletions, *, samples: bool = False) -> list[str]:
    """Samples are given only on request, because they hold the site's data, and a key can be a secret."""
    said = [_roots(found)]
    if found.model and found.total > found.roots:
        message = _("With dependants, that is %(total)s rows: %(models)s.")
        said.append(message % {"total": f"{found.total:,}", "models": by_model(found.deletes)})
    for name, count in found.updates.items():
        message = ngettext(
            "In %(count)s row that stays, %(field)s would be set to null or another value.",
            "In %(count)s rows that stay, %(field)s would be set to null or another value.",
            count,
        )
        said.append(message % {"count": f"{count:,}", "field": name})
    if found.model and found.files:
        message = ngettext(
            "It would remove %(count)s file, unless another row refers to it.",
            "It would remove %(count)s files, except any that another row refers to.",
            found.files,
        )
        said.append(message % {"count": f"{found.files:,}"})
    if found.blocked:
        message = ngettext(
            "%(count)s row is protected by %(relations)s, and would stay.",
            "%(count)s rows are protected by %(relations)s, and would stay.",
            found.blocked,
        )
        said.append(message % {"count": f"{found.blocked:,}", "relations": ", ".join(found.blocked_by)})
    if found.one_transaction and found.total > found.roots:
        said += [found.one_transaction, _("So each row is deleted with all of its dependants in one transaction.")]
    if found.estimate:
        said.append(_("These numbers are estimates, as there was too much to count. The real ones may be higher."))
    return [*said, *found.notes, *(examples(found) if samples else ())]


def examples(found: Deletions | None) -> list[str]:
    return [_("For example: %(samples)s.") % {"samples": "; ".join(found.samples)}] if found and found.samples else []


def by_model(deletes: Mapping[str, int]) -> str:
    """List the counts, with the largest first."""
    return ", ".join(f"{count:,} {label}" for label, count in largest_first(deletes))


def largest_first(deletes: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(deletes.items(), key=lambda each: (-each[1], each[0]))


def _roots(found: Deletions) -> str:
    if not found.roots:
        return _("It is not known how much it would delete.") if found.estimate else _("It would delete nothing.")
    count = _("about %(count)s") % {"count": f"{found.roots:,}"} if found.estimate else f"{found.roots:,}"
    if found.model:
        what = ngettext("%(count)s row of %(model)s", "%(count)s rows of %(model)s", found.roots)
        whole = _("It would delete %(what)s, which is %(share)s of the table.")
    else:
        what = ngettext("%(count)s file", "%(count)s files", found.roots)
        whole = _("It would delete %(what)s, which is %(share)s of the folder.")
    what %= {"count": count, "model": found.model}
    if found.share is None:
        return _("It would delete %(what)s.") % {"what": what}
    return whole % {"what": what, "share": _percentage(found.share)}


def _percentage(share: float) -> str:
    """Rounding must not turn a few rows into none, or nearly all into all."""
    if share < 0.01:
        return _("less than 1%")
    return f"{min(round(share * 100), 100 if share == 1 else 99)}%"
