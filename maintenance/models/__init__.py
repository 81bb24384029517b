"""The tables. They are not a public interface: use the command, the admin or the probes.

Times are seconds since the epoch. With USE_TZ off, a DateTimeField holds local time on SQLite and MySQL, where an hour
repeats each autumn. JSON that holds a site's values is ASCII text, because PostgreSQL's jsonb refuses NUL and lone
surrogates, which a cursor or a feed's item can contain.

Nothing has a foreign key to the state row, because on MySQL each insert would take a shared lock on that row.
"""

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

if not apps.is_installed("maintenance"):  # Django's own error would speak of an app_label.
    raise ImproperlyConfigured('Add "maintenance" to INSTALLED_APPS, then run `manage.py migrate`.')

from maintenance.models.files import FileRemoval
from maintenance.models.history import FailedItem, Run
from maintenance.models.tasks import Control, TaskState
from maintenance.models.watch import Alert, ChannelFailure, Cluster, Delivery, Incident, KeyValue

__all__ = [
    "Alert",
    "ChannelFailure",
    "Cluster",
    "Control",
    "Delivery",
    "FailedItem",
    "FileRemoval",
    "Incident",
    "KeyValue",
    "Run",
    "TaskState",
]
