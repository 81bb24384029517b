"""django-mailer's send_mail holds a lock file. If a kill leaves it behind, later runs quit and send nothing."""

import json
import os
import signal
import subprocess

import pytest

from tests.adoption.manual import FreshSite
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

BACKEND = """
    import os, pathlib, time
    from django.core.mail.backends.base import BaseEmailBackend

    class Backend(BaseEmailBackend):
        def send_messages(self, messages):
            if messages[0].subject == "Receipt" and not pathlib.Path("hung").exists():
                pathlib.Path("hung").write_text(str(os.getpid()))
                time.sleep(200)
            with open("sent", "a") as file:
                file.writelines(f"{each.subject} {each.body!r}\\n" for each in messages)
            return len(messages)
"""


@pytest.fixture
def shop(tmp_path):
    site = FreshSite(tmp_path / "site")
    site.add("shop/mail.py", BACKEND)
    site.add(
        "settings.py",
        """
        INSTALLED_APPS += ["maintenance", "mailer"]
        globals().pop("MAILERS", None)
        EMAIL_BACKEND, MAILER_EMAIL_BACKEND = "mailer.backend.DbBackend", "shop.mail.Backend"
        ADMINS = ["boss@example.com"]
        """,
    )
    site.manage(
        "shell",
        "-c",
        "from django.core import mail, management; management.call_command('migrate');"
        "mail.send_mail('Receipt', '', None, ['ann@example.com'])",
    )
    return site


def start(site):
    command = [site.python, "manage.py", "maintenance", "run", "command.send_mail", "--json"]
    return subprocess.Popen(command, cwd=site.folder, env=site.env, stdout=subprocess.PIPE, text=True)


def hung_process(site):
    path = site.folder / "hung"
    return int(wait_for(lambda: path.exists() and path.read_text(), 90))


def test_mail_goes_on_after_a_timeout_and_the_alert_skips_the_queue(shop):
    tasks = "from maintenance.contrib import run_command\nrun_command('send_mail', timeout={})"
    for timeout in (5, 20, 60):  # On a loaded machine, the command may still be starting at its timeout.
        (shop.folder / "shop/maintenance_tasks.py").write_text(tasks.format(timeout))
        result = json.loads(start(shop).communicate()[0])[0]
        if (shop.folder / "hung").exists():
            break
    assert result["reason"] == "timeout" and not list(shop.folder.glob("*.lock"))

    shop.manage("maintenance", "run", "maintenance.watchdog")
    alert = (shop.folder / "sent").read_text()
    assert "command.send_mail" in alert and "timeout of" in alert and "Receipt" not in alert

    (shop.folder / "shop/maintenance_tasks.py").write_text(tasks.format(600))
    shop.manage("maintenance", "run", "command.send_mail")
    assert (shop.folder / "sent").read_text().count("Receipt") == 1


def test_a_restart_leaves_no_lock_and_a_kill_that_does_is_told(shop):
    shop.add("shop/maintenance_tasks.py", "from maintenance.contrib import run_command\nrun_command('send_mail')")
    parent = start(shop)
    command = hung_process(shop)
    assert list(shop.folder.glob("*.lock"))
    os.killpg(os.getpgid(command), signal.SIGTERM)  # systemd signals every process of a service.
    parent.terminate()
    parent.communicate(timeout=60)
    assert not list(shop.folder.glob("*.lock"))

    (shop.folder / "hung").unlink()
    parent = start(shop)
    os.kill(hung_process(shop), signal.SIGKILL)
    parent.communicate(timeout=60)
    shop.manage("maintenance", "run", "maintenance.watchdog")
    assert list(shop.folder.glob("*.lock")) and "If it keeps a lock file" in (shop.folder / "sent").read_text()
