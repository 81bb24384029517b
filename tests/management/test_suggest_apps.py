"""What `maintenance suggest` prints for real apps, pasted into a fresh site and judged by the rows that stay."""

import json
import re

import pytest

from tests.adoption.manual import FreshSite, run

pytestmark = pytest.mark.slow

SETTINGS = """
    INSTALLED_APPS += [
        "maintenance", "oauth2_provider", "rest_framework_simplejwt.token_blacklist", "django_celery_results", "axes",
        "silk", "simple_history", "reversion", "auditlog", "mailer", "post_office",
    ]
    globals().pop("MAILERS", None)
    SILENCED_SYSTEM_CHECKS = ["axes.W002", "axes.W003"]
    DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
    MAILER_EMAIL_BACKEND = EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
    OAUTH2_PROVIDER = {"REFRESH_TOKEN_EXPIRE_SECONDS": 100 * 86400}
    CELERY_RESULT_BACKEND, CELERY_RESULT_EXPIRES, CELERY_BROKER_URL = "django-db", 100 * 86400, "memory://"
    SILKY_MAX_RECORDED_REQUESTS, SILKY_MAX_RECORDED_REQUESTS_CHECK_PERCENT = 2, 0
"""
CELERY = """
    from celery import Celery
    app = Celery("mysite")
    app.config_from_object("django.conf:settings", namespace="CELERY")
"""
MODELS = """
    import reversion
    from django.db import models
    from simple_history.models import HistoricalRecords

    @reversion.register()
    class Page(models.Model):
        history = HistoricalRecords()

    class Événement(models.Model):
        créé = models.DateTimeField()

        class Meta:
            db_table = "events; -- old"
"""
# Each table gets a row for each of these ages in days, and the rows that stay are reported by their ages.
ROWS = """
    import json
    from datetime import timedelta
    from django.apps import apps
    from django.contrib.auth.models import User
    from django.contrib.contenttypes.models import ContentType
    from django.core.mail import EmailMessage
    from django.core.management import call_command
    from django.test.utils import setup_test_environment
    from django.utils.timezone import now
    from maintenance.declare import registry
    from maintenance.testing import run_task
    from shop.models import Page, Événement

    AGES = (-1, 10, 60, 200, 400)
    DATES = {
        "sessions.Session": "expire_date", "oauth2_provider.AccessToken": "expires",
        "token_blacklist.OutstandingToken": "expires_at", "django_celery_results.TaskResult": "date_done",
        "silk.Request": "start_time", "axes.AccessLog": "attempt_time", "axes.AccessFailureLog": "attempt_time",
        "axes.AccessAttempt": "attempt_time", "shop.HistoricalPage": "history_date",
        "reversion.Revision": "date_created", "auditlog.LogEntry": "timestamp", "mailer.MessageLog": "when_attempted",
        "post_office.Email": "created", "shop.Événement": "créé",
    }

    def ago(days):
        return now() - timedelta(days=days)

    def add(label, age, **values):
        rows, date = apps.get_model(label).objects, {DATES[label]: ago(age)}
        row = rows.create(**values, **date)
        rows.filter(pk=row.pk).update(**date)
        return row

    def fill():
        call_command("migrate", run_syncdb=True, verbosity=0)
        user, kind = User.objects.create(), ContentType.objects.get_for_model(Page)
        client = apps.get_model("oauth2_provider.Application").objects.create()
        for age in reversed(AGES):
            add("sessions.Session", age, pk=age)
            token = add("oauth2_provider.AccessToken", age, token=str(age), user=user, application=client)
            apps.get_model("oauth2_provider.RefreshToken").objects.create(
                token=str(age), user=user, application=client, access_token=token
            )
            add("token_blacklist.OutstandingToken", age, jti=age)
            add("django_celery_results.TaskResult", age, task_id=age)
            add("silk.Request", age, path="/", method="GET")
            add("axes.AccessLog", age)
            add("axes.AccessFailureLog", age)
            add("axes.AccessAttempt", age, username=age, failures_since_start=9)
            add("shop.HistoricalPage", age, id=1, history_type="~")
            revision = add("reversion.Revision", age)
            revision.version_set.create(object_id=1, content_type=kind, db="default", format="json")
            add("auditlog.LogEntry", age, content_type=kind, action=0)
            add("mailer.MessageLog", age, result="1", when_added=now(), priority=2)
            add("post_office.Email", age, status=0, from_email="a@example.com")
        add("post_office.Email", 500, status=2, from_email="a@example.com", scheduled_time=ago(-30))
        Événement.objects.bulk_create(Événement(créé=ago(age)) for age in AGES * 2000)

    def run_all():
        setup_test_environment()  # The commands then run in this process, which is much quicker.
        for name in registry.tasks():
            assert (result := run_task(name)).status in ("succeeded", "idle"), (name, result)
        ages = {
            label: sorted({round((now() - at) / timedelta(days=1)) for at in dates})
            for label, field in DATES.items()
            if (dates := apps.get_model(label).objects.values_list(field, flat=True)) is not None
        }
        print("ages", json.dumps(ages))
"""
ALL = [-1, 10, 60, 200, 400]


def ages_after_a_run(site):
    return json.loads(re.search("^ages (.*)", site.manage("shell", "-c", "import rows; rows.run_all()"), re.M)[1])


def suggest(site, *arguments):
    return run(site.python, "manage.py", "maintenance", "suggest", *arguments, cwd=site.folder, env=site.env)


def test_the_live_lines_keep_to_each_apps_settings_and_the_comments_work(tmp_path):
    site = FreshSite(tmp_path / "site")
    files = {"settings.py": SETTINGS, "mysite/__init__.py": CELERY, "shop/models.py": MODELS, "rows.py": ROWS}
    for name, source in files.items():
        site.add(name, source)
    tasks = site.folder / "shop/maintenance_tasks.py"

    early = suggest(site)
    assert "cleartokens" in early.stdout and not (site.folder / "db.sqlite3").exists()
    assert "Add this to shop/maintenance_tasks.py." in early.stderr

    site.manage("shell", "-c", "import rows; rows.fill()")
    before = (site.folder / "db.sqlite3").read_bytes()
    tasks.write_text(source := suggest(site).stdout)
    assert (site.folder / "db.sqlite3").read_bytes() == before
    assert "shop.Événement has 10,000 rows. This would delete 2,000 rows now." in source

    ages = ages_after_a_run(site)
    expected = dict.fromkeys(ages, ALL) | {
        "sessions.Session": [-1],
        "oauth2_provider.AccessToken": [-1, 10, 60],
        "token_blacklist.OutstandingToken": [-1],
        "django_celery_results.TaskResult": [-1, 10, 60],
        "silk.Request": [-1, 10],
        "post_office.Email": [*ALL, 500],
    }
    assert ages == expected

    tasks.write_text(re.sub(r"(?m)^# (?=\w+\()", "", source))
    assert ages_after_a_run(site) == expected | {
        "axes.AccessLog": [-1, 10, 60],
        "axes.AccessFailureLog": [-1, 10, 60],
        "shop.HistoricalPage": ALL[:-1],
        "reversion.Revision": ALL[:-1],
        "auditlog.LogEntry": ALL[:-1],
        "mailer.MessageLog": [-1, 10],
        "post_office.Email": [-1, 10, 60, 500],
        "shop.Événement": ALL[:-1],
    }
    assert json.loads(suggest(site, "--json").stdout)["suggestions"] == []


def test_a_site_with_no_app_and_no_celery_app_is_told_what_to_install(tmp_path):
    site = FreshSite(tmp_path / "site")
    site.add("settings.py", 'INSTALLED_APPS[-1:] = ["maintenance", "django_celery_results"]')
    said = json.loads(suggest(site, "--json").stdout)
    assert 'Add this to mysite/maintenance_tasks.py. Add "mysite" to INSTALLED_APPS too.' in said["source"]
    assert [each["live"] for each in said["suggestions"]] == [True, False]
