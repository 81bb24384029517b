import os

from django.apps import AppConfig

from benchmarks.soak import terms
from benchmarks.soak.site import witness
from maintenance import signals
from maintenance.rules import waits


class SoakConfig(AppConfig):
    name = "benchmarks.soak.site"
    label = "soak"

    def ready(self):
        from benchmarks.soak.site import sabotage

        signals.run_started.connect(witness.began)
        signals.run_finished.connect(witness.ended)
        # The lease is an option. The back-off is not, so it is shortened here.
        back_off = waits.back_off
        waits.back_off = lambda *arguments: back_off(*arguments) * terms.BACK_OFF_SCALE
        if part := os.environ["SOAK_SABOTAGE"]:
            getattr(sabotage, part)()
