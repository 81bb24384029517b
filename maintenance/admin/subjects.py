"""Names each job as people know it: by its row, such as a tenant, or by the values that were entered in its form.

Rows are read when a page is shown, so a renamed tenant has its new name at once. The task's for_each is never called.
"""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from django.apps import apps
from django.contrib.admin import ModelAdmin
from django.contrib.admin.utils import quote
from django.db import router
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext as _

from maintenance import text
from maintenance.models import Control
from maintenance.rules.job_id import JobId
from maintenance.store import database, schemas

_LONGEST_LABEL = 200
_LONGEST_VALUE = 1_000_000  # This is more than a form's job can store, so each value is shown whole.


class Subject(NamedTuple):
    job: JobId
    name: str  # The row's name, the form's values on one line, or else the job's whole key.
    values: Sequence[tuple[str, str]] = ()  # The label and the text of each value of a form.
    row: Model | None = None

    @property
    def label(self) -> str:
        return Truncator(text.line(self.name)).chars(_LONGEST_LABEL) or self.job.key

    @property
    def title(self) -> str:
        return f"{self.job.task}: {self.label}"

    @property
    def row_id(self) -> str:
        """Such as "Tenant 337", which tells two rows of the same name apart."""
        return f"{capfirst(self.row._meta.verbose_name)} {self.row.pk}" if self.row else ""

    def matches(self, search: str) -> bool:
        return any(_folded(search) in _folded(each) for each in (self.name, self.job.key))


def of(names: Iterable[str]) -> dict[str, Subject]:
    """Return the subject of each stored job among these names. Plain tasks cost no query."""
    jobs = {name for name in names if JobId.parse(name).is_job}
    return _read(database.rows(Control).filter(name__in=jobs)) if jobs else {}


def matching(search: str, task: str | None = None) -> set[str]:
    """Return the names of the jobs that match. The search is made here, because a row's name is not a column."""
    jobs = database.rows(Control).filter(parent=task) if task else database.rows(Control).exclude(parent=None)
    return {name for name, subject in _read(jobs).items() if subject.matches(search)}


def described(stored: Mapping[str, str | None]) -> dict[str, Subject]:
    """Given what is stored for each job, return its subject. That takes one query for each model."""
    decoded = {name: json.loads(subject or "{}") for name, subject in stored.items()}
    keys: dict[tuple[str, str], list[str]] = defaultdict(list)
    for each in decoded.values():
        if "model" in each:
            keys[each["model"], each["database"]].append(each["key"])
    found = {}
    with schemas.restored(start_in_public=True):  # This is where for_each found the rows.
        rows = {table: _fetch(*table, wanted) for table, wanted in keys.items()}
        for name, each in decoded.items():
            row = rows[each["model"], each["database"]].get(each["key"]) if "model" in each else None
            found[name] = _subject(JobId.parse(name), each, row)
    return found


def link(pages: "ModelAdmin[Any]", request: HttpRequest, subject: Subject) -> str:
    """Return the address of the row's own admin page, if it has one that this person may open."""
    site, row = pages.admin_site, subject.row
    if row is None or not site.is_registered(type(row)):
        return ""
    # In another schema or database, that page would show another row that has the same key.
    if schemas.current() or row._state.db != router.db_for_write(type(row)):
        return ""
    if not site.get_model_admin(type(row)).has_view_or_change_permission(request):
        return ""
    page = f"admin:{row._meta.app_label}_{row._meta.model_name}_change"
    return reverse(page, args=[quote(str(row.pk))], current_app=site.name)


def _read(jobs: QuerySet[Control]) -> dict[str, Subject]:
    return described(dict(jobs.values_list("name", "subject")))


def _subject(job: JobId, stored: Mapping[str, Any], row: Model | None) -> Subject:
    if "labelled" in stored:
        values = [(label, value.replace("\r\n", "\n")) for label, value in stored["labelled"]]
        values = [(text.line(label), text.block(value, _LONGEST_VALUE)) for label, value in values]
        name = "; ".join(f"{label}: {' '.join(value.split())}" for label, value in values if value)
        return Subject(job, name or _("No values"), values)
    name = str(stored.get("key", job.key))
    with suppress(Exception):  # The site's own __str__() must not break the page.
        name = (str(row) if row else "") or name
    return Subject(job, name, row=row)


def _fetch(label: str, alias: str, keys: Collection[str]) -> dict[str, Model]:
    """Return the rows that still exist, by key. If the model or its database is gone or down, keys have to do."""
    try:
        model = apps.get_model(label)
        rows = model._base_manager.using(alias)
        # A row's name often includes that of a row which it refers to.
        if related := [field.name for field in model._meta.concrete_fields if getattr(field, "db_constraint", False)]:
            rows = rows.select_related(*related)
        return {str(key): row for key, row in rows.in_bulk(keys).items()}
    except Exception:
        return {}


def _folded(words: str) -> str:
    """Drop case and accents, so that "muller" finds "Müller"."""
    letters = unicodedata.normalize("NFKD", words.casefold())
    return letters if letters.isascii() else "".join(each for each in letters if not unicodedata.combining(each))
