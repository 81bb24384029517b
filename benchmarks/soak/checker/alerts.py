"""Each incident is raised once. Delivery is at least once, so alerts are told apart by their ids."""

import re
from collections import Counter, defaultdict

from benchmarks.soak import terms
from benchmarks.soak.checker import Verdict


def once(evidence):
    raised = _raised(evidence.alerts)
    violations, is_open = [], defaultdict(bool)
    for alert in raised:
        if alert["kind"] != "notice":
            opens = alert["kind"] != "recovered"
            # A recovery names its problem only by the label that people see.
            problem = alert["label"] if opens else re.search("“(.+?)”", alert["text"])[1]
            incident = (alert["task"], problem)
            if is_open[incident] == opens:
                violations.append(f"{incident} was {'opened' if opens else 'closed'} again by alert {alert['id']}")
            is_open[incident] = opens
    notices = Counter(alert["text"] for alert in raised if alert["kind"] == "notice")
    violations += [f"the notice for {key} was raised {times} times" for key, times in notices.items() if times > 1]
    repeats = len(evidence.alerts) - len(raised)
    return Verdict(f"{len(raised)} alerts, {notices.total()} of them notices; {repeats} delivered again", violations)


def complete(evidence):
    """The alerts that are known in advance: each canary's two, and the feed's notices."""
    violations = [
        f"canary_{storm} raised {kinds}"
        for storm in range(len(evidence.calms))
        if (kinds := _kinds(evidence.alerts, storm)) != ["failing", "recovered"]
    ]
    notices = {alert["text"] for alert in evidence.alerts if alert["kind"] == "notice"}
    expected = [number for number in range(1, evidence.feed_size + 1) if terms.is_notable(number)]
    violations += [f"the notice for {number} never came" for number in expected if str(number) not in notices]
    return Verdict(f"{len(evidence.calms)} planted incidents, {len(expected)} planted notices", violations)


def canaries_heard(alerts, storm):
    return "failing" in _kinds(alerts, storm) and (storm == 0 or "recovered" in _kinds(alerts, storm - 1))


def _kinds(alerts, storm):
    return [alert["kind"] for alert in _raised(alerts) if alert["task"] == f"canary_{storm}"]


def _raised(alerts):
    return sorted({alert["id"]: alert for alert in alerts}.values(), key=lambda alert: alert["id"])
