from django.http import HttpResponse
from django.urls import path

from benchmarks.soak.site.writes import write
from maintenance import nudge


def page(request):
    """Needs no server, so only the package could fail it."""
    return HttpResponse("ok")


def nudging(request):
    nudge("feed")
    return HttpResponse("ok")


urlpatterns = [path("", page), path("nudge", nudging), path("write/<task>/<action>/<visitor>/<number>", write)]
