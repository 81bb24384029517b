from django.contrib import admin
from django.urls import include, path

from project.forum import views

urlpatterns = [
    path("", views.index, name="index"),
    path("topics/<int:pk>/", views.topic, name="topic"),
    path("files/<path:name>", views.download),
    path("admin/", admin.site.urls),
    path("maintenance/", include("maintenance.urls")),
]
