"""The probes: `health/` and `metrics/`, for a bearer of PROBE_TOKEN."""

from collections.abc import Callable
from functools import wraps

from django.db import Error, connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseNotFound, JsonResponse
from django.urls import path
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache

from maintenance import compat, conf
from maintenance.watch import metrics, report

View = Callable[[HttpRequest], HttpResponse]


def _probe(view: View) -> View:
    @wraps(view)
    def guarded(request: HttpRequest) -> HttpResponse:
        if not (token := conf.get().PROBE_TOKEN):
            return HttpResponseNotFound()
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not constant_time_compare(given.strip(), token):
            return HttpResponse(status=401, headers={"WWW-Authenticate": "Bearer"})
        if request.method not in ("GET", "HEAD"):
            return HttpResponseNotAllowed(["GET", "HEAD"])
        try:
            response = view(request)
        except Error:
            response = JsonResponse({"healthy": False, "tasks": {}, "site": ["database_down"]}, status=503)
        # Django mails ADMINS about each 5xx that it logs, and a monitor asks every few seconds.
        compat.skip_error_log(response)
        return response

    guarded.never_triggers_maintenance = True  # type: ignore[attr-defined]
    guarded.login_required = False  # type: ignore[attr-defined]
    for alias in connections:  # ATOMIC_REQUESTS would raise before the view could answer 503
        transaction.non_atomic_requests(alias)(guarded)
    return never_cache(guarded)


@_probe
def _health(request: HttpRequest) -> HttpResponse:
    snapshot = report.build(probe=True)
    tasks = {name: next(iter(each.site_faults)) for name, each in snapshot.tasks.items() if each.site_faults}
    body = {"healthy": snapshot.well, "tasks": tasks, "site": [problem.kind for problem in snapshot.site_problems]}
    return JsonResponse(body, status=200 if snapshot.well else 503)


@_probe
def _metrics(request: HttpRequest) -> HttpResponse:
    return HttpResponse(metrics.render(report.build(probe=True)), content_type=metrics.CONTENT_TYPE)


app_name = "maintenance"
urlpatterns = [path("health/", _health, name="health"), path("metrics/", _metrics, name="metrics")]
