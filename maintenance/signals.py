"""Signals for a site's own monitoring. A receiver's exception is logged and changes nothing."""

from django.dispatch import Signal

# sender: the task's function or class. Arguments: name, trigger.
run_started = Signal()
# sender: the task's function or class. Arguments: name, trigger, result, duration, exception.
run_finished = Signal()
# Sent once the failure is committed. sender: the class. Arguments: name, key, exception, quarantined.
item_failed = Signal()
# Sent once the alert is committed to the outbox. Argument: alert.
alert_raised = Signal()
