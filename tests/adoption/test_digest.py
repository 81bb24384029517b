"""The digest of docs/how-to-send-a-digest.md, as it is printed there, in a process that is really killed."""

import json

import pytest

from tests.adoption.manual import FreshSite

SCENARIO = """
    import json, os, signal
    from datetime import UTC, datetime, timedelta
    from django.contrib.auth.models import User
    from django.core.mail import EmailMessage
    from django.core.management import call_command
    from django.db import connection
    from maintenance import run_now
    from maintenance.store import clock
    from maintenance.testing import run_due, travel
    from shop.models import Notification

    NAME, faults = "shop.send_digest", {}

    def send(message):
        fault = faults.get(message.to[0])
        if fault == "dies before":
            os.kill(os.getpid(), signal.SIGKILL)
        assert fault != "refused"
        with open("sent", "a") as file:
            print(json.dumps([message.to[0], message.body.split(), message.message()["Message-ID"]]), file=file)
        if fault == "dies after":
            os.kill(os.getpid(), signal.SIGKILL)

    def notify(text):
        for user in User.objects.all():
            made = Notification.objects.create(user=user, text=text)
            Notification.objects.filter(pk=made.pk).update(created=clock.to_datetime(clock.now()))

    def crash(address, fault):
        connection.close()
        if not (pid := os.fork()):
            faults[address] = fault
            run_now(NAME)
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL

    def at(day, hour):
        return travel(datetime(2040, 1, day, tzinfo=UTC) + timedelta(hours=hour))

    EmailMessage.send = send
    call_command("migrate", run_syncdb=True, verbosity=0)
    for name in "abc":
        User.objects.create(username=name, email=name)
    with at(1, 6):
        notify("one")
    with at(1, 7.1):
        crash("b", "dies before")
    with at(1, 8):
        notify("two")
        run_due()
    with at(1, 9):
        run_now(NAME)
    with at(2, 7.1):
        crash("b", "dies after")
    with at(2, 8):
        run_due()
    faults["c"] = "refused"
    for day, text in [(3, "three"), (4, "four"), (5, "five")]:
        with at(day, 6):
            notify(text)
        with at(day, 7.1):
            run_due()
    faults.clear()
    with at(5, 12):
        run_due()
        run_now(NAME)
"""


@pytest.mark.slow
def test_each_user_gets_each_digest_once_through_crashes_failures_and_forced_runs(tmp_path):
    site = FreshSite(tmp_path / "site")
    site.follow("README.md", only="settings.py")
    site.follow("how-to-send-a-digest.md")
    site.add("scenario.py", SCENARIO)
    site.manage("shell", "--command", "import scenario")
    sent = [json.loads(line) for line in (site.folder / "sent").read_text().splitlines()]
    bodies = {user: [body for to, body, _ in sent if to == user] for user in "abc"}
    assert bodies["a"] == [["one"], ["two"], ["three"], ["four"], ["five"]]
    assert bodies["c"] == [["one"], ["two"], ["three"], ["four", "five"]]
    # Only the mail that was accepted just before the kill is repeated, and the copy can be known by its key.
    assert bodies["b"] == [["one"], ["two"], ["two"], ["three"], ["four"], ["five"]]
    assert len({key for _, _, key in sent}) == len(sent) - 1
