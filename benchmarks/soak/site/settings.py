import os

from benchmarks.soak import terms

SECRET_KEY = "soak"
ALLOWED_HOSTS = ["127.0.0.1"]
USE_TZ = True
ROOT_URLCONF = "benchmarks.soak.site.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["maintenance", "django_q", "benchmarks.soak.site"]
MIDDLEWARE = ["maintenance.middleware.MaintenanceMiddleware"]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "soak",
        "USER": "test",
        "HOST": "127.0.0.1",
        "PORT": os.environ["SOAK_POSTGRESQL"],
        "CONN_MAX_AGE": 600 if os.environ["SOAK_HOST"] == "steady" else 0,
        "OPTIONS": {"sslmode": "disable", "gssencmode": "disable"},  # the proxy reads statements
    }
}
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
    "workers": 2,
    "poll": 0.3,
    "timeout": terms.REDELIVERY - 2,
    "retry": terms.REDELIVERY,
    "log_level": "WARNING",
}
MAINTENANCE = {
    "RELEASE": os.environ["SOAK_RELEASE"],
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
