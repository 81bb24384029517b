import os

from django.apps import AppConfig

from benchmarks.soak.site import witness
from maintenance import signals


class SoakConfig(AppConfig):
    name = "benchmarks.soak.site"
    label = "soak"

    def ready(self):
        from benchmarks.soak.site import sabotage

        with open(os.path.join(os.environ["SOAK_FOLDER"], "processes"), "a") as started:
            started.write(f"{os.getpid()}\n")
        signals.run_started.connect(witness.began)
        signals.run_finished.connect(witness.ended)
        sabotage.shorten_back_off()
        if part := os.environ["SOAK_SABOTAGE"]:
            getattr(sabotage, part)()
