"""Short ways to reach the admin's pages and read them."""

import html
import json
import re

from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.contrib.admin.utils import quote
from django.contrib.auth.models import Permission, User
from django.test import Client
from django.urls import reverse

from maintenance.models import Alert, FailedItem, Run, TaskState
from tests.support import tables
from tests.support.clock import now

NAME = "shop.mend"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
VIEW = ["view_taskstate", "view_run", "view_faileditem", "view_alert"]
VERBS = {
    "run": "run_task",
    "pause": "pause_task",
    "resume": "pause_task",
    "unlock": "unlock_task",
    "rewind": "rewind_task",
    "cancel": "rewind_task",
    "retry": "retry_faileditem",
    "dismiss": "dismiss_faileditem",
}


def staff(*codenames, client=None, **flags):
    user = User.objects.create(username=f"user-{User.objects.count()}", **{"is_staff": True, **flags})
    user.user_permissions.set(Permission.objects.filter(content_type__app_label="maintenance", codename__in=codenames))
    client = client or Client()
    client.force_login(user)
    return client


def url(page, *keys, site="admin"):
    return reverse(f"{site}:maintenance_{page}", args=[quote(str(key)) for key in keys])


def first(model):
    return tables.rows(model).earliest("pk")


def keys():
    return {"taskstate": NAME, "run": first(Run).pk, "faileditem": first(FailedItem).pk, "alert": first(Alert).pk}


def every_page(site="admin"):
    return [
        each
        for model, key in keys().items()
        for each in (url(f"{model}_changelist", site=site), url(f"{model}_change", key, site=site))
    ]


def act(client, verb, name=NAME, *, confirmed=True, site="admin", **how):
    """Do it to the task, or to the first failed item."""
    data = {"confirmed": "yes"} if confirmed else {}
    if verb in ("retry", "dismiss"):
        data |= {"action": verb, "_selected_action": first(FailedItem).pk}
        return client.post(url("faileditem_changelist", site=site), data, **how)
    return client.post(reverse(f"{site}:maintenance_taskstate_do", args=[quote(name), verb]), data, **how)


def confirm(client, question, **more):
    """Send the question's form, as a browser without scripts would."""
    fields = {}
    for name, value in re.findall(r'name="([^"]+)" value="([^"]*)"', main(question)):
        fields.setdefault(name, []).append(html.unescape(value))
    return client.post(question.wsgi_request.get_full_path(), fields | more, follow=True)


def listed(response):
    """The tasks or jobs in a list."""
    return [html.unescape(name) for name in re.findall(r'class="mt-name">\s*<a[^>]*>([^<]*)', main(response))]


def badges(response):
    """The tone and the text of each badge in a list's rows."""
    return re.findall(r'class="mt-badge mt-(\w+)">([^<]*)', main(response).partition('id="result_list"')[2])


def hold(name=NAME):
    tables.create_state(name)
    holder = {"trigger": "request", "started": now() - 300, "host": "web-1", "pid": 412}
    tables.rows(TaskState).filter(name=name).update(owner=json.dumps(holder), lease_until=now() + 300)


def ready_for(verb, client):
    """Put the task in a state that this action would change."""
    if verb == "unlock":
        hold()
    elif verb == "resume":
        act(client, "pause")


def main(response):
    assert response.status_code == 200
    return re.search(r"<main.*</main>", response.content.decode(), re.S)[0]


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main(response))).split())


def options_shown(name):
    """The options in force, as the task's page gives them."""
    page = main(staff(is_superuser=True).get(url("taskstate_change", name)))
    return dict(re.findall(r"<code>(\w+)</code></th><td[^>]*>([^<]*)", page))


def everything_stored():
    models = [*apps.get_app_config("maintenance").get_models(), LogEntry]
    return {model.__name__: list(model.objects.order_by("pk").values()) for model in models}
