import os

import pymysql

from benchmarks.soak import terms
from benchmarks.soak.stacks import STACKS

_stack = STACKS[os.environ["SOAK_STACK"]]

SECRET_KEY = "soak"
ALLOWED_HOSTS = ["127.0.0.1"]
USE_TZ = True
ROOT_URLCONF = "benchmarks.soak.site.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["maintenance", "benchmarks.soak.site"]
MIDDLEWARE = ["maintenance.middleware.MaintenanceMiddleware", "django.middleware.common.CommonMiddleware"]

_database = {
    "ENGINE": f"django.db.backends.{_stack.database}",
    "CONN_MAX_AGE": 600 if os.environ["SOAK_HOST"] == "steady" and not _stack.pool else 0,
}
DATABASES = {"default": _database}
if _stack.lone:
    _database |= {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.path.join(os.environ["SOAK_FOLDER"], terms.SQLITE_FILE),
    }
else:
    _database |= {"NAME": "soak", "HOST": "127.0.0.1", "PORT": os.environ["SOAK_DATABASE"]}
    # No TLS, since the proxy reads statements.
    if _stack.database == "mysql":
        pymysql.install_as_MySQLdb()
        _database |= {"USER": "root", "OPTIONS": {"ssl_disabled": True}}
    else:
        _database |= {"USER": "test", "OPTIONS": {"sslmode": "disable", "gssencmode": "disable"}}
    if _stack.pool:
        # So small that visitors would wait for it, if runs took their connections there.
        _database["OPTIONS"]["pool"] = {"min_size": 1, "max_size": 2, "timeout": 15}
        _database["CONN_HEALTH_CHECKS"] = True

    INSTALLED_APPS.append("django_q")
    CACHES = {
        "default": {
            "BACKEND": "django_redis.cache.RedisCache",
            "LOCATION": f"redis://127.0.0.1:{os.environ['SOAK_REDIS']}/0",
        },
        "local": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    }
    Q_CLUSTER = {
        "name": "soak",
        "orm": "default",
        "cache": "local",
        "workers": 2 + max(terms.SPLIT_WORKERS),
        "poll": 0.3,
        "timeout": terms.REDELIVERY - 2,
        "retry": terms.REDELIVERY,
        "log_level": "WARNING",
    }
MAINTENANCE = {
    # No deploy reaches steady, so with a RELEASE it would rightly be called stale after ten minutes.
    "RELEASE": "" if os.environ["SOAK_HOST"] == "steady" else os.environ["SOAK_RELEASE"],
    "ALERT_CHANNELS": ["benchmarks.soak.site.witness.alert"],
    "WEBHOOK_URL": os.environ["SOAK_WEBHOOK"],
    "TASKS": {terms.WATCHDOG: {"at_least_every": 2, "cooldown": 1, "lease": terms.LEASE}},
}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"()": "benchmarks.soak.site.witness.Timed"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "timed"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}
