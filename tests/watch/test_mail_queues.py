"""An alert never waits in the site's own mail queue, which may be what it reports on."""

import json

import django
import pytest
from django.core.mail.backends.base import BaseEmailBackend

from tests.adoption.manual import FreshSite
from tests.support.mail import Mailbox
from tests.support.servers import HOST
from tests.support.shortcuts import command

SMTP = "django.core.mail.backends.smtp.EmailBackend"
MAILER, POST_OFFICE = "mailer.backend.DbBackend", "post_office.EmailBackend"
CELERY, Q2 = "djcelery_email.backends.CeleryEmailBackend", "django_q2_email_backend.backends.Q2EmailBackend"
TRY_EACH = """
    import io, json
    from django.conf import settings
    from django.core import checks
    from django.core.management import CommandError, call_command
    from django.test import override_settings
    from django_q.models import OrmQ
    from mailer.models import Message
    from post_office.models import Email

    call_command("migrate", verbosity=0)
    for name, given in json.load(open("cases.json")).items():
        with override_settings(**given, EMAIL_SUBJECT_PREFIX=f"{name}: "):
            out = io.StringIO()
            try:
                call_command("maintenance", "test-alert", "--json", stdout=out)
            except CommandError:
                pass
            warnings = [each.msg for each in checks.run_checks() if each.id == "maintenance.W005"]
            print(json.dumps([name, json.loads(out.getvalue())[0], warnings]))
    assert not (Message.objects.exists() or Email.objects.exists() or OrmQ.objects.exists())
"""


@pytest.fixture
def mailbox():
    box = Mailbox()
    box.start()
    yield box
    box.stop()


@pytest.mark.slow
def test_alerts_go_straight_to_the_back_end_behind_a_queue_or_fail_aloud(tmp_path, mailbox):
    old = {"EMAIL_HOST": HOST, "EMAIL_PORT": mailbox.port}
    working = {
        "mailer": {**old, "EMAIL_BACKEND": MAILER},
        "subclass": {**old, "EMAIL_BACKEND": "shop.mail.Backend"},
        "post office": {**old, "EMAIL_BACKEND": POST_OFFICE},
        "celery": {**old, "EMAIL_BACKEND": CELERY},
        "django-q2": {**old, "EMAIL_BACKEND": Q2},
        "two queues": {**old, "EMAIL_BACKEND": POST_OFFICE, "POST_OFFICE": {"BACKENDS": {"default": MAILER}}},
    }
    broken = {
        "loop": {"EMAIL_BACKEND": MAILER, "MAILER_EMAIL_BACKEND": MAILER},
        "misspelt": {"EMAIL_BACKEND": MAILER, "MAILER_EMAIL_BACKEND": "shop.mail.Nothing"},
        "no default": {"EMAIL_BACKEND": POST_OFFICE, "POST_OFFICE": {"BACKENDS": {"bulk": SMTP}}},
    }
    if django.VERSION >= (6, 1):
        smtp = {"BACKEND": SMTP, "OPTIONS": {"host": HOST, "port": mailbox.port}}
        post_office = {"default": {"BACKEND": POST_OFFICE}, "smtp": smtp}
        working["mailers"] = {"MAILERS": post_office, "POST_OFFICE": {"DEFAULT_MAILER": "smtp"}}
        working["using"] = {"MAILERS": {"default": {"BACKEND": Q2, "OPTIONS": {"using": "smtp"}}, "smtp": smtp}}
        broken["no mailer"] = {"MAILERS": post_office}
        broken["mailer with mailers"] = {"MAILERS": {"default": {"BACKEND": MAILER}}}
    site = FreshSite(tmp_path / "site")
    site.add(
        "settings.py",
        """
        INSTALLED_APPS += ["maintenance", "mailer", "post_office", "djcelery_email", "django_q"]
        globals().pop("MAILERS", None)
        Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 90}
        ADMINS = ["boss@example.com"]
        MAINTENANCE = {"ALERT_CHANNELS": ["maintenance.channels.mail"]}
        """,
    )
    site.env["CELERY_BROKER_URL"] = "memory://"
    site.add("shop/mail.py", "from mailer.backend import DbBackend\nclass Backend(DbBackend): pass")
    site.add("cases.json", json.dumps(working | broken))
    site.add("try_each.py", TRY_EACH)
    printed = site.manage("shell", "-v0", "-c", "import try_each").splitlines()
    said = {name: rest for name, *rest in (json.loads(line) for line in printed if line.startswith('["'))}

    assert [each["Subject"].partition(":")[0] for each in mailbox.mails] == [*working], said
    for name in working:
        assert said[name] == [{"channel": "maintenance.channels.mail", "sent": True, "error": ""}, []]
    for name in broken:
        row, warnings = said[name]
        assert not row["sent"] and "only queues mail" in row["error"], name
        assert ["only queues mail" in each for each in warnings] == [True], name


class OwnQueue(BaseEmailBackend):
    def send_messages(self, messages):
        return len(messages)


@pytest.mark.parametrize(
    ("backend", "outcome"),
    [("django.core.mail.backends.locmem.EmailBackend", "sent"), (f"{__name__}.OwnQueue", "handed to")],
)
def test_an_unknown_back_end_is_not_said_to_have_sent(database, settings, backend, outcome):
    settings.ADMINS = ["boss@example.com"]
    if django.VERSION >= (6, 1):
        settings.MAILERS = {"default": {"BACKEND": backend}}
    else:
        settings.EMAIL_BACKEND = backend
    said = command("test-alert")
    assert said.code == 0 and f"channels.mail: {outcome}" in said.out
