"""A site with a second AdminSite, static files, and a middleware for a strict Content-Security-Policy."""

from django.contrib import admin
from django.contrib.staticfiles.views import serve
from django.urls import include, path, re_path

import maintenance.admin

operations = admin.AdminSite(name="operations")
maintenance.admin.register(operations)

urlpatterns = [
    path("operations/", operations.urls),
    re_path(r"^static/(?P<path>.+\.\w+)$", serve, {"insecure": True}),
    path("", include("tests.site.urls")),
]


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'; form-action 'self'"
        return response

    return middleware
