"""On random models and data, a purge does what QuerySet.delete() does to the rows that can be deleted."""

import os
import uuid
from collections import Counter
from contextlib import nullcontext
from random import Random

import pytest
from django.contrib.contenttypes.fields import GenericRelation
from django.db import connection, models, transaction
from django.db.models import ProtectedError
from django.db.models.deletion import Collector

from maintenance.batch.deleting import collecting, counting, obstacles, relations
from maintenance.models import Alert, FailedItem, KeyValue, Run
from maintenance.testing import run_task
from tests.deleting.schemas import declare, key
from tests.support.marks import on_all_databases

IN_PYTHON = [
    *[models.CASCADE] * 9,
    *(models.SET_NULL, models.SET_DEFAULT, models.SET(None), models.SET(lambda: None)),
    *(models.PROTECT, models.RESTRICT, models.RESTRICT),
]
KEYS = {
    "integer": dict,
    "uuid": lambda: {"id": models.UUIDField(primary_key=True)},
    "text": lambda: {"id": models.CharField(primary_key=True, max_length=40)},
}


def make_models(schema, random):
    """Return the model to purge, and all the models that need rows."""
    # MySQL checks each row as it is deleted, so Django itself cannot delete rows that restrict each other there.
    checks_late = connection.features.can_defer_constraint_checks
    actions = IN_PYTHON
    if hasattr(models, "DB_CASCADE") and checks_late and random.random() < 0.2:
        actions = [*[models.DB_CASCADE] * 4, models.DB_SET_NULL]  # Django does not let the two kinds be mixed.
    names, made = [f"M{number}" for number in range(random.randint(2, 5))], []
    tag = schema.tag_model(models.CharField(max_length=40))
    for index, name in enumerate(names):
        fields = {f"code{index}": models.IntegerField(unique=True)}
        for number in range(random.randint(bool(index), 3)):
            target = random.randrange(index if index and number == 0 else len(names))
            action = random.choice(actions)
            if action is models.RESTRICT and not checks_late and target >= index:
                action = models.PROTECT
            to_field = f"code{target}" if random.random() < 0.15 else None
            options = {"to_field": to_field, "related_name": f"{name}_{number}", "default": None}
            fields[f"to{index}_{number}"] = key(names[target], action, **options)
        if actions is IN_PYTHON and random.random() < 0.25:
            fields[f"tags{index}"] = GenericRelation(tag)
        if actions is IN_PYTHON and made and random.random() < 0.25:
            fields[f"many{index}"] = models.ManyToManyField(random.choice(made), related_name=f"{name}_many")
        childless = [each for each in made if not each.__subclasses__()]
        if actions is IN_PYTHON and childless and random.random() < 0.25:
            made.append(schema.model(name, random.choice(childless), **fields))
        else:
            own_key = KEYS[random.choice(["integer", "integer", "uuid", "text"])]()
            made.append(schema.model(name, old=models.BooleanField(), **own_key, **fields))
    composite = models.CompositePrimaryKey("owner_id", "number")
    owner = key(random.choice(made), actions[0], null=False)
    schema.model("Pair", pk=composite, owner=owner, number=models.IntegerField())
    root = made[0] if random.random() < 0.7 else random.choice(made)
    return schema.model("Proxy", root, meta={"proxy": True}) if random.random() < 0.15 else root, made


def fill(schema, made, random):
    codes = iter(random.sample(range(1, 10_000), 1000))
    for model in made:
        for _ in range(random.randint(3, 12)):
            row = model(old=random.random() < 0.7)
            for field in model._meta.concrete_fields:
                if field.name.startswith("code"):
                    setattr(row, field.name, next(codes))
                elif field.name == "id" and not field.auto_created:
                    row.id = field.to_python(uuid.UUID(int=random.getrandbits(128), version=4))
            row.save()
    rows = {model: list(model.objects.order_by(f"code{index}")) for index, model in enumerate(made)}
    tag, pair = (schema.registry.get_model(schema.label, name) for name in ("Tag", "Pair"))

    def pick(model):
        """The first rows are picked most often, so that some trees are large."""
        return rows[model][int(len(rows[model]) * random.random() ** 3)]

    for model in made:
        for field in model._meta.local_fields:
            if field.name.startswith("to"):
                guards = field.remote_field.on_delete in (models.PROTECT, models.RESTRICT)
                chance = random.choice([0.1, 0.3] if guards else [0.2, 0.6, 1])
                for row in rows[model]:
                    if random.random() < chance:
                        model.objects.filter(pk=row.pk).update(**{field.name: pick(field.related_model)})
        for field in model._meta.local_many_to_many:
            for row in rows[model]:
                getattr(row, field.name).add(pick(field.related_model), pick(field.related_model))
        # Whether Django deletes the tags of a multi-table parent depends on the way by which it first meets the row.
        if model._meta.private_fields and not [each for each in model.__subclasses__() if not each._meta.proxy]:
            tag.objects.bulk_create(tag(about=pick(model)) for _ in range(6))
    owners = pair._meta.get_field("owner").related_model
    pair.objects.bulk_create(pair(owner=pick(owners), number=number) for number in range(random.choice([3, 80])))


def deletable(roots):
    """Ask Django's Collector about each root, and drop roots until none of the rest is restricted."""
    trees = {}
    for root in roots:
        collector = Collector("default")
        try:
            collector.collect([root], fail_on_restricted=False)
        except ProtectedError:
            continue
        found = [(model, row) for model, rows in collector.data.items() for row in rows]
        found += [(rows.model, row) for rows in collector.fast_deletes for row in rows]
        restricting = collector.restricted_objects.items()
        trees[root.pk] = (
            {(model._meta.concrete_model, row.pk) for model, row in found},
            {(model, row.pk) for model, fields in restricting for rows in fields.values() for row in rows},
        )
    while True:
        gone = set().union(*(tree for tree, _ in trees.values()))
        if not (restricted := [root for root, (_, restricting) in trees.items() if restricting - gone]):
            return list(trees)
        for root in restricted:
            del trees[root]


def as_django_would(schema, root):
    """Return what is left, and how many deletes that took. One delete can remove what protected other roots."""
    rounds, plain = 0, root._meta.concrete_model.objects
    unchecked = nullcontext() if connection.vendor != "mysql" else connection.constraint_checks_disabled()
    with unchecked, transaction.atomic():
        while keys := deletable(plain.filter(old=True)):
            plain.filter(pk__in=keys).delete()
            rounds += 1
        contents = schema.contents()
        transaction.set_rollback(True)
    return contents, rounds


def by_table(schema, counts):
    total = Counter()
    for label, count in counts:
        total[schema.registry.get_model(label)._meta.concrete_model._meta.label] += count
    return total


def check(schema, seed, monkeypatch, between_transactions):
    random, signalled = Random(seed), []
    root, made = make_models(schema, random)
    schema.create()
    with transaction.atomic():
        fill(schema, made, random)

    def note(sender, instance, origin, **kwargs):
        assert not instance.get_deferred_fields()
        signal = (sender._meta.concrete_model, instance.pk, origin.model._meta.concrete_model)
        transaction.on_commit(lambda: signalled.append(signal))
        sent.add(signal)

    sent = set()
    for model in random.sample(made, random.randrange(len(made))):
        for sender in {model, root} if root._meta.concrete_model is model else {model}:
            schema.after_delete(sender, note)
    before, matching = schema.contents(), root.objects.filter(old=True).count()
    expected, rounds = as_django_would(schema, root)
    expected_signals = set(sent)
    preview = counting.count(root.objects.filter(old=True), seconds=60)

    monkeypatch.setattr(collecting, "SHORT_TRANSACTION", random.choice([1.0, 3.0, 8.0, 1000.0]))
    monkeypatch.setattr(collecting, "DEEPEST", random.choice([2, 50]))
    monkeypatch.setattr(obstacles, "KEYS_PER_QUERY", random.choice([2, 500]))
    monkeypatch.setattr(obstacles, "_LONG_SEARCH", random.choice([0, 20]))
    declare(lambda: root.objects.filter(old=True), page_size=random.choice([1, 3, 500]))
    interruptions = random.choice([0, 0.3])
    between_transactions(lambda: random.random() < interruptions)
    results, deleted_before = [], 0
    while True:
        results.append(run_task("job"))
        interruptions *= 0.9
        if results[-1].status != "partial":
            # One pass may remove what protected other roots, so passes follow until one deletes nothing.
            if (deleted := sum(each.processed for each in results)) == deleted_before or rounds <= 1:
                break
            deleted_before = deleted

    assert [each.error for each in results if each.error] == []
    assert schema.contents() == expected
    assert not FailedItem.objects.exists()
    assert not KeyValue.objects.filter(kind="partly_deleted").exists()
    assert not Alert.objects.filter(text__contains="partly").exists()
    gone = +Counter({label: len(rows) - len(expected[label]) for label, rows in before.items()})
    recorded = [count for run in Run.objects.all() for count in run.deletes.items()]
    assert by_table(schema, recorded) == gone
    staying = root.objects.filter(old=True).count()
    assert sum(each.processed for each in results) == matching - staying
    if not any(each.in_database for each in relations.of(made[0])):  # The database signals no root that it takes.
        assert set(signalled) == expected_signals
    if not root._meta.proxy:  # Django itself signals a row twice if it meets it as a proxy and as a dependant.
        assert len(signalled) == len(set(signalled))
    if rounds <= 1:
        assert (by_table(schema, preview.deletes.items()), preview.blocked) == (gone, staying)


@pytest.mark.parametrize("seed", range(4))
def test_a_purge_deletes_what_django_would(schema, seed, monkeypatch, between_transactions):
    check(schema, seed, monkeypatch, between_transactions)


@pytest.mark.slow
@on_all_databases
@pytest.mark.parametrize("seed", range(4, int(os.environ.get("SEEDS", 16))))
def test_a_purge_deletes_what_django_would_on_every_database(schema, seed, monkeypatch, between_transactions):
    check(schema, seed, monkeypatch, between_transactions)
