import json
import os

import pymysql

pymysql.install_as_MySQLdb()

_given = json.loads(os.environ["DEPOT_SETTINGS"])
DATABASES, DEPOT_RELEASE, USE_TZ = _given["DATABASES"], _given["DEPOT_RELEASE"], _given.get("USE_TZ", True)

SECRET_KEY = "only for tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "Europe/Paris"
INSTALLED_APPS = ["django_q", "maintenance", "depot", *_given.get("MORE_APPS", ())]
ROOT_URLCONF = "maintenance.urls"
ALLOWED_HOSTS = ["testserver"]
MAINTENANCE = {
    "MODE": "off",
    "ALERT_CHANNELS": ["depot.channels.chat", "depot.channels.pager"],
    "PROBE_TOKEN": "token",
}
Q_CLUSTER = {"name": "depot", "orm": "default", "timeout": 60, "retry": 90, "ALT_CLUSTERS": {"no_workers": {}}}
