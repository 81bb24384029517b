"""Models with each kind of relation that a preview must follow. They are in a registry of their own."""

import sys
import uuid

from django.apps import AppConfig
from django.apps.registry import Apps
from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import connection, models, transaction


def new_registry():
    return Apps([AppConfig("library", sys.modules[__name__])])


registry = new_registry()
registry.all_models["contenttypes"]["contenttype"] = ContentType


class Base(models.Model):
    class Meta:
        abstract, app_label, apps = True, "library", registry


class Tag(Base):
    kind = models.ForeignKey(ContentType, models.DO_NOTHING, db_constraint=False, related_name="+")
    key = models.CharField(max_length=40)
    about = GenericForeignKey("kind", "key")


class Shelf(Base):
    code = models.CharField(max_length=10, unique=True)
    old = models.BooleanField(default=True)
    inside = models.ForeignKey("self", models.CASCADE, null=True, related_name="+")
    after = models.ForeignKey("self", models.RESTRICT, null=True, related_name="+")
    tags = GenericRelation(Tag, "key", "kind")


class Reader(Base):
    favourite = models.ForeignKey("Book", models.SET_NULL, null=True, related_name="+")
    shelves = models.ManyToManyField(Shelf, related_name="+")


class Book(Base):
    shelf = models.ForeignKey(Shelf, models.CASCADE, to_field="code", related_name="+")
    spare_shelf = models.ForeignKey(Shelf, models.CASCADE, null=True, related_name="+")
    sequel = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")
    cover = models.FileField(default="plain.png")


class Atlas(Book):
    class Meta(Base.Meta):
        pass

    drawer = models.ForeignKey(Shelf, models.CASCADE, null=True, related_name="+")


class Loan(Base):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    book = models.ForeignKey(Book, models.PROTECT, related_name="+")


class Review(Base):
    book = models.ForeignKey(Book, models.RESTRICT, related_name="+")
    shelf = models.ForeignKey(Shelf, models.CASCADE, related_name="+")


class Label(Base):
    pk = models.CompositePrimaryKey("shelf_id", "number")
    shelf = models.ForeignKey(Shelf, models.CASCADE, related_name="+")
    number = models.IntegerField()


def create_tables():
    if Shelf._meta.db_table not in connection.introspection.table_names():
        with connection.schema_editor() as editor:
            for model in registry.get_models():
                editor.create_model(model)
    with connection.constraint_checks_disabled(), transaction.atomic(), connection.cursor() as cursor:
        for model in registry.get_models(include_auto_created=True):
            cursor.execute(f"DELETE FROM {model._meta.db_table}")
