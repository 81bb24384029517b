"""The verbs `test-alert` and `dismiss-alerts`."""

from typing import Any

from django.db import Error

from maintenance import conf, operations, text
from maintenance.declare import registry
from maintenance.management.terminal import Exit, Terminal
from maintenance.models import Alert
from maintenance.rules import admission, commands, labels
from maintenance.rules.options import WATCHDOG
from maintenance.store import clock, copies, deliveries, jobs
from maintenance.watch import calls, channel_health, delivery, http, mail_backends


def test_alert(terminal: Terminal, options: dict[str, Any]) -> Exit:
    words = f"This is a test alert from {commands.quoted('test-alert')}. Nothing is wrong."
    alert = Alert(kind="notice", text=words, raised=clock.now())
    unused = {path: why for path in delivery.channels() if (why := delivery.why_unused(path))}
    answers = calls.send({path: [[alert]] for path in delivery.usable_channels()})
    errors = {path: text.describe(error) if error else "" for path, _, error in answers}
    rows: list[dict[str, Any]] = [
        {"channel": path, "sent": errors.get(path) == "", "error": errors.get(path) or unused.get(path, "")}
        for path in delivery.channels()
    ]
    for row in rows:
        if row["channel"] == delivery.MAIL and row["sent"] and (caveat := mail_backends.caveat()):
            row["caveat"] = caveat
    if url := conf.get().PING_URL:
        if copies.current():
            unused[delivery.PING] = why = "this site is a copy, and its ping would hide production's silence"
            rows.append({"channel": delivery.PING, "sent": False, "error": why, "answer": ""})
        else:
            rows.append(_ping(url))
    terminal.data(rows)
    for row in rows:
        outcome = "sent" if row["sent"] else f"{'skipped' if row['channel'] in unused else 'failed'}: {row['error']}"
        answer = f", and the server answered {row['answer']}" if row.get("answer") else ""
        terminal.say(f"{row['channel']}: {row.get('caveat', outcome)}{answer}")
    if not errors:
        terminal.warn("No channel could be used. Set ADMINS, WEBHOOK_URL or ALERT_CHANNELS.")
    try:
        _send_backlog(terminal, [row["channel"] for row in rows if row["sent"]])
    except Error as error:  # The channels can be tested with no database.
        terminal.warn(f"Alerts that may be waiting were not sent, because of the database: {text.describe(error)}")
    return Exit.FINE if errors and all(row["sent"] or row["channel"] in unused for row in rows) else Exit.FAILED


def dismiss_alerts(terminal: Terminal, options: dict[str, Any]) -> Exit:
    """Each dismissed alert is printed, since this may be the only place where anyone reads it."""
    rows = [
        {"channel": path, "task": alert.task, "kind": alert.kind, "text": alert.text}
        for path, alert in delivery.dismiss_refused()
    ]
    terminal.data(rows)
    for row in rows:
        title = labels.alert_title(row["task"], row["kind"])
        terminal.say(f"Dismissed for {row['channel']}: {title}: {text.line(row['text'], 2000)}")
    if not rows:
        terminal.say("No channel has refused an alert. Those that wait for a channel that is down are kept.")
    for channel in channel_health.read(clock.now()):
        if channel.unwell:
            terminal.say(channel.why(clock.now()))
    return Exit.FINE


def _ping(url: str) -> dict[str, Any]:
    try:
        return {"channel": delivery.PING, "sent": True, "error": "", "answer": http.ping(url)}
    except http.DeliveryError as error:
        return {"channel": delivery.PING, "sent": False, "error": text.describe(error), "answer": ""}


def _send_backlog(terminal: Terminal, working: list[str]) -> None:
    """Send what has piled up for the channels that were failing and have now passed the test."""
    mended = list(deliveries.failures().filter(channel__in=working).values_list("channel", flat=True))
    delivery.end_back_off(mended)
    backlogs = [deliveries.waiting_for(path) for path in mended if path != delivery.PING]
    if not any(backlog.exists() for backlog in backlogs):
        return
    # Only the watchdog delivers, under its lock, so that no alert is sent twice.
    if not admission.is_off(registry.get(WATCHDOG), jobs.read(WATCHDOG)):
        operations.run_now(WATCHDOG)
    if left := len({pk for backlog in backlogs for pk in backlog.values_list("pk", flat=True)}):
        terminal.say(f"Earlier alerts that are still waiting: {left}. To see why, {commands.step('status')}.")
    else:
        terminal.say("The alerts that were waiting for these channels have been sent.")
