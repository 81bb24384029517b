from depot import events


def _take(channel, alert):
    source = f"{channel} {alert.task}"
    if source in events.faults["failing"]:
        raise ConnectionError(f"the {channel} refuses this alert")
    events.record(source, [alert.kind, alert.text])


def chat(alert):
    _take("chat", alert)


def pager(alert):
    _take("pager", alert)


def spare(alert):
    _take("spare", alert)
