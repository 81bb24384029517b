"""The admin's task list, with a million rows of history and with none."""

from functools import partial
from statistics import median

from django.contrib.auth.models import User
from django.test import Client, override_settings

from benchmarks.speed.batches import sql
from benchmarks.speed.compare import alternate, report, timed
from maintenance import run_now
from maintenance.models import Run


@override_settings(MAINTENANCE={"MODE": "off"})
def measure():
    client = Client()
    client.force_login(User.objects.create_superuser("admin"))
    columns = ", ".join(f'"{field.column}"' for field in Run._meta.fields[1:])
    sql("TRUNCATE maintenance_run, speed_row", "INSERT INTO speed_row (label, value) VALUES ('', 0)")
    run_now("scan")
    sql(
        "CREATE TABLE history_0 (LIKE maintenance_run INCLUDING ALL)",
        f"INSERT INTO maintenance_run ({columns}) SELECT {columns} FROM maintenance_run, generate_series(2, 1000000)",
        "ALTER TABLE maintenance_run RENAME TO history_1000000",
        "VACUUM ANALYZE",
    )

    def load():
        assert client.get("/admin/maintenance/taskstate/").status_code == 200

    def with_history(rows):
        sql(f"ALTER TABLE history_{rows} RENAME TO maintenance_run")
        seconds = median(timed(load) for _ in range(20))
        sql(f"ALTER TABLE maintenance_run RENAME TO history_{rows}")
        return seconds

    seen = alternate({"full": partial(with_history, 1_000_000), "empty": partial(with_history, 0)}, 7)
    sql("ALTER TABLE history_0 RENAME TO maintenance_run")
    report(
        "task list with a million runs / with none",
        seen["full"],
        seen["empty"],
        at_most=1.5,
        note=f"{median(seen['full']) * 1000:.0f} ms",
    )
