"""The verbs `test-alert` and `dismiss-alerts`."""

from typing import Any

from maintenance import conf, text
from maintenance.management.terminal import Exit, Terminal
from maintenance.models import Alert
from maintenance.store import clock, copies
from maintenance.watch import calls, delivery, http


def test_alert(terminal: Terminal, options: dict[str, Any]) -> Exit:
    words = "This is a test alert from `manage.py maintenance test-alert`."
    alert = Alert(kind="notice", text=words, raised=clock.now())
    unused = {path: why for path in delivery.channels() if (why := delivery.why_unused(path))}
    answers = calls.send({path: [[alert]] for path in delivery.channels() if path not in unused})
    errors = {path: text.describe(error) if error else "" for path, _, error in answers}
    rows: list[dict[str, Any]] = [
        {"channel": path, "sent": errors.get(path) == "", "error": errors.get(path) or unused.get(path, "")}
        for path in delivery.channels()
    ]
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
        terminal.say(f"{row['channel']}: {outcome}{answer}")
    if not errors:
        terminal.warn("No channel could be used. Set ADMINS, WEBHOOK_URL or ALERT_CHANNELS.")
    return Exit.FINE if errors and all(row["sent"] or row["channel"] in unused for row in rows) else Exit.FAILED


def dismiss_alerts(terminal: Terminal, options: dict[str, Any]) -> Exit:
    """Each is printed, since this may be the only place where anyone reads it."""
    rows = [
        {"channel": path, "task": alert.task, "kind": alert.kind, "text": alert.text}
        for path, alert in delivery.dismiss_refused()
    ]
    terminal.data(rows)
    for row in rows:
        terminal.say(
            f"Dismissed for {row['channel']}: {row['task'] or 'site'}, {row['kind']}: {text.line(row['text'], 2000)}"
        )
    if not rows:
        terminal.say("No channel has refused an alert. Those that wait for a channel that is down are kept.")
    return Exit.FINE


def _ping(url: str) -> dict[str, Any]:
    try:
        return {"channel": delivery.PING, "sent": True, "error": "", "answer": http.ping(url)}
    except http.DeliveryError as error:
        return {"channel": delivery.PING, "sent": False, "error": text.describe(error), "answer": ""}
