from depot import events


def chat(alert):
    events.record(f"chat {alert.task}", alert.kind)


def pager(alert):
    if "pager" in events.faults["failing"]:
        raise ConnectionError("the pager is down")
    events.record(f"pager {alert.task}", alert.kind)
