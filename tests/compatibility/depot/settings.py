import json
import os

import pymysql

pymysql.install_as_MySQLdb()

SECRET_KEY = "only for tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "Europe/Paris"
INSTALLED_APPS = ["django.contrib.staticfiles", "django_q", "maintenance", "depot"]
STATIC_URL, STATIC_ROOT = "static/", "collected"
DATABASES = {"default": json.loads(os.environ["DEPOT_DATABASE"])}
MAINTENANCE = {"MODE": "off", "ALERT_CHANNELS": ["depot.channels.chat", "depot.channels.pager"]}
Q_CLUSTER = {"name": "depot", "orm": "default", "timeout": 60, "retry": 90, "ALT_CLUSTERS": {"no_workers": {}}}
