"""The benchmarks' site. BENCH_SITE holds, as JSON, the addresses of the servers and the scene to play."""

import json
import os
from importlib.util import find_spec

SECRET_KEY = "only for benchmarks"
ALLOWED_HOSTS = ["127.0.0.1", "testserver"]
ROOT_URLCONF = "benchmarks.speed.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
STATIC_URL = "/static/"
INSTALLED_APPS = [
    *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages")),
    *(["maintenance_tasks"] if find_spec("maintenance_tasks") else []),
    "maintenance",
    "benchmarks.speed",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
_PROCESSORS = (
    "template.context_processors.request",
    "contrib.auth.context_processors.auth",
    "contrib.messages.context_processors.messages",
)
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": [f"django.{name}" for name in _PROCESSORS]},
    }
]
SCENE = ""
OLD_BASKETS = 700_000

globals().update(json.loads(os.environ["BENCH_SITE"]))
if SCENE.startswith("backfill"):
    MAINTENANCE = {"RELEASE": SCENE}
if SCENE != "without us":
    MIDDLEWARE += ["maintenance.middleware.MaintenanceMiddleware"]
if SCENE == "workers":
    INSTALLED_APPS += ["django_q"]
