"""Models that a test makes up, in a registry and in tables of their own."""

import sys
from contextlib import contextmanager
from itertools import count

from django.apps import AppConfig
from django.apps.registry import Apps
from django.contrib.contenttypes.fields import GenericForeignKey
from django.contrib.contenttypes.models import ContentType
from django.db import connection, models
from django.db.models.signals import ModelSignal, post_delete, pre_delete

from maintenance import Purge, task

_numbers = count()


class Schema:
    def __init__(self):
        self.label = f"made{next(_numbers)}"
        config = AppConfig(self.label, sys.modules[__name__])
        self.registry = Apps([config])
        self.registry.all_models["contenttypes"]["contenttype"] = ContentType
        self._connected: list[tuple[ModelSignal, object, type]] = []
        self._created = False

    def model(self, name, base=models.Model, *, meta=None, **fields):
        options = type("Meta", (), {"app_label": self.label, "apps": self.registry, **(meta or {})})
        return type(name, (base,), {"__module__": __name__, "Meta": options, **fields})

    def tag_model(self, key):
        kind = models.ForeignKey(ContentType, models.DO_NOTHING, db_constraint=False, related_name="+")
        return self.model("Tag", content_type=kind, object_id=key, about=GenericForeignKey())

    @property
    def tables(self):
        return [each for each in self.registry.get_models(include_auto_created=True) if not each._meta.proxy]

    def create(self):
        ContentType.objects.clear_cache()
        with connection.schema_editor() as editor:
            for model in self.tables:
                if not model._meta.auto_created:
                    editor.create_model(model)
        self._created = True

    def contents(self):
        """Every row of every table."""
        return {
            model._meta.label: set(model._base_manager.values_list(*(f.attname for f in model._meta.concrete_fields)))
            for model in self.tables
        }

    def after_delete(self, model, receiver):
        self._connect(post_delete, model, receiver)

    def before_delete(self, model, receiver):
        self._connect(pre_delete, model, receiver)

    def _connect(self, signal, model, receiver):
        signal.connect(receiver, sender=model, weak=False)
        self._connected.append((signal, receiver, model))

    def close(self):
        for signal, receiver, model in self._connected:
            signal.disconnect(receiver, sender=model)
        cascade = " CASCADE" if connection.vendor == "postgresql" else ""
        with connection.constraint_checks_disabled(), connection.cursor() as cursor:
            for model in self.tables if self._created else ():
                cursor.execute(f"DROP TABLE {connection.ops.quote_name(model._meta.db_table)}{cascade}")
        ContentType.objects.filter(app_label=self.label).delete()


def key(target, on_delete=models.CASCADE, **options):
    return models.ForeignKey(target, on_delete, **{"null": True, **options})


def declare(items, *, options=None, **attributes):
    body = type("Job", (Purge,), {"items": lambda self: items(), "confirm_over": None, **attributes})
    task(name="job", **{"cooldown": 0, **(options or {})})(body)


@contextmanager
def transactions():
    """Yield a list with the number of rows that each of this thread's commits deleted or changed in made-up tables."""
    sizes, rows = [], [0]

    def note(execute, sql, params, many, context):
        result = execute(sql, params, many, context)
        if sql.startswith(("DELETE", "UPDATE")) and "made" in sql.partition("WHERE")[0].partition("SET")[0]:
            if not rows[0] or not any(each[1] is committed for each in connection.run_on_commit):
                rows[0] = 0
                connection.on_commit(committed)
            rows[0] += context["cursor"].rowcount
        return result

    def committed():
        if rows[0]:
            sizes.append(rows[0])
        rows[0] = 0

    with connection.execute_wrapper(note):
        yield sizes
