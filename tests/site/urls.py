import os
import traceback

from django.contrib import admin
from django.db.models import F
from django.http import HttpResponse
from django.urls import include, path, re_path

from maintenance import nudge
from tests.site.shop.models import Item


def page(request):
    return HttpResponse(str(os.getpid()))


def write(request):
    Item.objects.create(label="visitor")
    return HttpResponse("saved")


def touch_all(request):
    return HttpResponse(str(Item.objects.update(rank=F("rank") + 1)))


def nudging(request, name):
    nudge(name)
    return HttpResponse("nudged")


def handler500(request):
    """So that a failing test shows what went wrong in the server's process."""
    return HttpResponse(traceback.format_exc(), status=500, content_type="text/plain")


urlpatterns = [
    path("admin/", admin.site.urls),
    path("probes/", include("maintenance.urls")),
    path("write/", write),
    path("touch-all/", touch_all),
    path("nudge/<name>/", nudging),
    re_path("", page),
]
