"""Turns the known apps' advice, and guesses about large tables, into lines of Python."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.management import get_commands
from django.db import router
from django.db.models import DateField, FileField, Model, QuerySet

from maintenance.batch.deleting.relations import Tree
from maintenance.batch.deleting.sizes import Size
from maintenance.declare.refusals import hidden_rows, undecided_delete
from maintenance.management.suggest import known_apps
from maintenance.management.suggest.declared import Declared
from maintenance.management.suggest.known_apps import Advice, Code, Command, OldRows
from maintenance.management.suggest.tables import Tables, older

_GUESSED_DAYS = 365
_LIKELY_NAMES = ("expir", "updated|modified|changed|touched|last_", "creat|added|time|_at$|^date$")


@dataclass(frozen=True)
class Suggestion:
    task: str
    about: str
    code: str
    imports: tuple[str, ...]
    live: bool = False
    rows: int | None = None  # How many rows it would delete now, if they were counted.
    exact: bool = False


def for_known_apps(declared: Declared, tables: Tables) -> Iterator[Suggestion]:
    for advice in known_apps.advice():
        if apps.is_installed(advice.app) and advice.applies() and (found := _follow(advice, declared, tables)):
            yield _for_each_tenant(replace(found, live=advice.live), advice)


def _follow(advice: Advice, declared: Declared, tables: Tables) -> Suggestion | None:
    commands, models = {advice.same_as} - {""}, set(advice.models)
    match call := advice.call:
        case Code():
            found = Suggestion(call.name, advice.about, call.source, call.imports)
        case Command():
            name = call.line.split()[0]
            if get_commands().get(name) != advice.app:  # The app is too old, or another app has replaced its command.
                return None
            commands.add(name)
            code = f"run_command({_quoted(call.line)}" + (f", cron={_quoted(call.cron)})" if call.cron else ")")
            found = Suggestion(f"command.{name}", advice.about, code, ("maintenance.contrib.run_command",))
        case OldRows():
            try:
                model = apps.get_model(call.model)
            except LookupError:  # The app is too old to have this model.
                return None
            models.add(model._meta.label)
            found = _purge(model, call, alias := router.db_for_write(model))
    if declared.covers(found.task, commands, models):
        return None
    if isinstance(call, OldRows):
        found = replace(found, about=advice.about)
        if alias in tables.aliases(model):
            found = _with_count(found, tables.count(older(_rows(model, alias), call)))
    return found


def _for_each_tenant(found: Suggestion, advice: Advice) -> Suggestion:
    """With django-tenants, a task works in the public schema unless it has for_each."""

    def listed(setting: str) -> bool:
        return any(f"{entry}.".startswith(f"{advice.app}.") for entry in getattr(settings, setting, ()))

    if not (apps.is_installed("django_tenants") and listed("TENANT_APPS")):
        return found
    if found.code.startswith("@task"):  # Only a ready-made task enters its subject's schema by itself.
        return replace(found, live=False, about=f"{found.about} This reaches the public schema only.")
    public = _quoted(getattr(settings, "PUBLIC_SCHEMA_NAME", "public"))
    schemas = f'*get_tenant_model().objects.exclude(schema_name={public}).values_list("schema_name", flat=True)'
    option = f"for_each=lambda: [{public + ', ' if listed('SHARED_APPS') else ''}{schemas}]"
    code = f"{found.code[:-1]}, {option})".replace("(, ", "(")
    return replace(found, code=code, imports=(*found.imports, "django_tenants.utils.get_tenant_model"))


def for_large_tables(declared: Declared, tables: Tables) -> Iterator[Suggestion]:
    known = {"maintenance", *(advice.app for advice in known_apps.advice())}
    large = [
        (model, call, alias)
        for model in apps.get_models()
        if model._meta.app_config.name not in known and (call := _guess(model))
        for alias in tables.aliases(model)
        if tables.is_large(model, alias)
        and not declared.covers(_purge(model, call, alias).task, (), [model._meta.label], alias)
    ]
    for index, (model, call, alias) in enumerate(large):
        counts_left = 2 * (len(large) - index)
        total = tables.count(model._base_manager.using(alias), counts_left=counts_left)
        found = _purge(model, call, alias)
        place = "" if alias == router.db_for_write(model) else f" in the database {alias!r}"
        size = "is large" if total.rows is None else f"has {_rows_in_words(total)}"
        found = replace(found, about=f"A guess: {model._meta.label} {size}{place}. {found.about}".strip())
        found = _with_count(found, tables.count(older(_rows(model, alias), call), counts_left=counts_left - 1))
        if dependants := _dependants(model):
            found = replace(found, about=f"{found.about} Their rows in {', '.join(dependants)} would go too.")
        if any(isinstance(field, FileField) for field in model._meta.concrete_fields):
            found = replace(found, about=f"{found.about} Their files would stay, unless you add delete_files=True.")
        yield found


def _guess(model: type[Model]) -> OldRows | None:
    """Choose the date that best says when a row was last needed."""
    meta = model._meta
    is_history = hasattr(model, "instance_type") and apps.is_installed("simple_history")  # That app has its own line.
    is_session = hasattr(model, "get_session_store_class")
    if meta.proxy or not meta.managed or is_history or is_session or meta.label == settings.AUTH_USER_MODEL:
        return None

    def likelihood(field: "DateField[Any, Any]") -> tuple[bool, ...]:
        expiry, change, creation = (bool(re.search(pattern, field.name.lower())) for pattern in _LIKELY_NAMES)
        return not field.null, expiry, field.auto_now, change, field.auto_now_add, creation

    dates = [field for field in meta.concrete_fields if isinstance(field, DateField) and "birth" not in field.name]
    return OldRows(meta.label, max(dates, key=likelihood).name, _GUESSED_DAYS) if dates else None


def _purge(model: type[Model], call: OldRows, alias: str) -> Suggestion:
    """Write a call of delete_older_than() that this model will not refuse."""
    meta, manager = model._meta, model._default_manager
    name, imports, remarks = f"{meta.app_label}.delete_old_{meta.model_name}", [], []
    arguments = [_quoted(meta.label), _quoted(call.date_field), f'"{call.days}d"']
    if _hides_rows(model):
        arguments[0] = f"apps.get_model({arguments[0]}).{manager.name}"
        imports.append("django.apps.apps")
        remarks.append(f"The rows that its manager {manager.name!r} hides would stay.")
    if call.where:
        arguments.append(f"where=Q({', '.join(f'{key}={value!r}' for key, value in call.where.items())})")
        imports.append("django.db.models.Q")
    if undecided_delete(_rows(model, alias), None):
        arguments.append("call_delete=True")
        remarks.append("Its own delete() would be called for each row.")
    if alias != router.db_for_write(model):
        name += "_in_" + re.sub(r"\W", "_", alias)
        arguments += [f"for_each=lambda: [{_quoted(alias)}]", f"name={_quoted(name)}"]
    code = f"delete_older_than({', '.join(arguments)})"
    return Suggestion(name, " ".join(remarks), code, (*imports, "maintenance.contrib.delete_older_than"))


def _hides_rows(model: type[Model]) -> bool:
    try:
        return bool(hidden_rows(model._default_manager))
    except Exception:  # The manager needs a tenant or a request.
        return True


def _rows(model: type[Model], alias: str) -> QuerySet[Any]:
    try:
        return model._default_manager.using(alias)
    except Exception:  # The manager needs a tenant or a request.
        return model._base_manager.using(alias)


def _dependants(model: type[Model]) -> list[str]:
    return sorted(each._meta.label for each in Tree(model).models if each is not model and not each._meta.auto_created)


def _with_count(found: Suggestion, size: Size) -> Suggestion:
    if size.rows is None:
        return replace(found, about=f"{found.about} The rows that this would delete could not be counted quickly.")
    about = f"{found.about} This would delete {_rows_in_words(size)} now."
    return replace(found, about=about, rows=size.rows, exact=size.exact)


def _rows_in_words(size: Size) -> str:
    assert size.rows is not None
    if size.exact:
        return f"{size.rows:,} row{'' if size.rows == 1 else 's'}"
    return f"about {round(size.rows, min(2 - len(str(size.rows)), 0)):,} rows"


def _quoted(value: str) -> str:
    """Return a Python literal, in double quotes if nothing in it needs escaping."""
    return json.dumps(value, ensure_ascii=False) if value.isprintable() else ascii(value)
