from django.contrib import admin
from django.http import HttpResponse
from django.template import Context, Template
from django.urls import path

from benchmarks.speed.models import Article

PAGE = Template(
    "<ul>{% for article in articles %}<li>{{ article.pk }}: {{ article.title|title }}</li>{% endfor %}</ul>"
)


def page(request):
    """A light but real page: one query and one template."""
    return HttpResponse(PAGE.render(Context({"articles": Article.objects.order_by("pk")[:10]})))


urlpatterns = [path("", page), path("admin/", admin.site.urls)]
