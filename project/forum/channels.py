"""An alert channel that starts out broken, so that the demo has one to show and to mend."""

from typing import Any

from django.conf import settings

PAGES = settings.DATA_DIR / "pager.txt"  # The pager works while this file exists.


def pager(alert: Any) -> None:
    if not PAGES.exists():
        raise ConnectionError("the demo's pager is off. To switch it on, run `python manage.py switch_on_pager`")
    with PAGES.open("a", encoding="utf-8") as file:
        file.write(f"{alert}: {alert.text}\n")
