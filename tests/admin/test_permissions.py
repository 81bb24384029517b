import html
import re

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from maintenance import task
from tests.admin.pages import (
    NAME,
    VERBS,
    VIEW,
    act,
    every_page,
    everything_stored,
    hold,
    keys,
    main,
    ready_for,
    staff,
    url,
    words,
)

pytestmark = pytest.mark.usefixtures("troubled")


@pytest.mark.parametrize("verb", VERBS)
def test_an_action_needs_its_own_permission_and_the_right_to_view(verb, boss):
    ready_for(verb, boss)
    others = set(VERBS.values()) - {VERBS[verb]}
    before = everything_stored()
    for client in (staff(*VIEW), staff(*VIEW, *others), staff(VERBS[verb]), Client()):
        act(client, verb)
        assert everything_stored() == before
    act(staff(*VIEW, VERBS[verb]), verb)
    assert everything_stored() | {"LogEntry": []} != before | {"LogEntry": []}


def test_view_only_staff_see_every_page_and_no_button():
    hold()
    viewer = staff(*VIEW)
    for page in every_page():
        content = main(viewer.get(page))
        assert NAME in content
        assert "<button" not in content


def test_not_even_a_superuser_can_add_change_or_delete(boss):
    before = everything_stored()
    for model, key in keys().items():
        for page in (url(f"{model}_add"), url(f"{model}_delete", key)):
            assert boss.get(page).status_code == 403
            assert boss.post(page, {"post": "yes"}).status_code == 403
        assert boss.post(url(f"{model}_change", key), {"task": "other"}).status_code == 403
        boss.post(url(f"{model}_changelist"), {"action": "delete_selected", "_selected_action": key, "post": "yes"})
    assert everything_stored() == before


def test_staff_without_view_permissions_see_nothing_not_even_what_exists():
    client = staff(*VERBS.values())
    lookups = [
        url(f"{model}_{page}", key)
        for model, real in keys().items()
        for key in (real, 999999)
        for page in ("change", "history")
    ]
    assert {client.get(page).status_code for page in every_page() + lookups} == {403}
    assert "/admin/maintenance/" not in client.get("/admin/").content.decode()


def test_anyone_who_is_not_staff_is_sent_to_log_in():
    before = everything_stored()
    for client in (Client(), staff(*VIEW, *VERBS.values(), is_staff=False)):
        for response in [*map(client.get, every_page()), *(act(client, verb) for verb in VERBS)]:
            assert response.url.startswith("/admin/login/")
    assert everything_stored() == before


def test_a_task_page_shows_runs_and_items_only_to_those_who_may_view_them():
    def sections(*codenames):
        said = words(staff("view_taskstate", *codenames).get(url("taskstate_change", NAME)))
        return [heading for heading in ("Recent runs", "Failed items", "Last traceback") if heading in said]

    assert sections() == []
    assert sections("view_run") == ["Recent runs"]
    assert sections("view_faileditem") == ["Failed items", "Last traceback"]


def test_no_page_links_to_one_that_the_viewer_may_not_open():
    for codename in VIEW:
        viewer = staff(codename)
        for page in filter(lambda page: f"/{codename[5:]}/" in page, every_page()):
            for link in set(re.findall(r'href="(/admin/[^"#]+)', main(viewer.get(page)))):
                assert viewer.get(html.unescape(link), follow=True).status_code == 200, (page, link)


def test_no_get_changes_anything(boss):
    task(name="rowless")(lambda: None)
    hold()
    assert boss.get(url("taskstate_change", "rowless")).status_code == 200
    boss.get(url("taskstate_changelist"))  # The list stores a blank row for each new task, as any request would.
    before = everything_stored()
    pages = [*every_page(), url("taskstate_change", "rowless"), url("taskstate_history", "rowless")]
    for page in pages:
        assert boss.get(page).status_code == 200
    for verb in VERBS:
        query = {"confirmed": "yes", "action": verb, "_selected_action": keys()["faileditem"], "index": 0}
        boss.get(url("faileditem_changelist"), query)
        assert boss.get(url("taskstate_do", NAME, verb), query).status_code in (302, 404)
    assert everything_stored() == before


def test_actions_need_a_csrf_token_even_without_the_middleware(settings):
    settings.MIDDLEWARE = [each for each in settings.MIDDLEWARE if "csrf" not in each]
    client = staff(is_superuser=True, client=Client(enforce_csrf_checks=True))
    assert {act(client, verb).status_code for verb in VERBS} == {403}
    assert not LogEntry.objects.exists()
