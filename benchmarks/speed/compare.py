"""Alternates contenders and prints their ratios."""

import time
from statistics import median, quantiles
from types import SimpleNamespace

asked = SimpleNamespace(rounds=None, short=False)  # on the command line


def rounds(usual, *, short):
    return asked.rounds or (short if asked.short else usual)


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def alternate(contenders, turns, *, warm_up=True):
    """Each contender's figure in each round. The order turns, and a round to warm up is thrown away."""
    figures = {name: [] for name in contenders}
    for turn in range(turns + warm_up):
        names = list(contenders)
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            figures[name].append(contenders[name]())
    return {name: values[warm_up:] for name, values in figures.items()}


def report(label, numerators, denominators, *, at_most=None, at_least=None, note=""):
    ratios = [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]
    middle = median(ratios)
    target = f"<= {at_most}" if at_most else f">= {at_least}" if at_least else ""
    verdict = "" if not target else "met" if (at_least or 0) <= middle <= (at_most or middle) else "MISSED"
    low, _, high = quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
    spread = f"{low:.2f} to {high:.2f}, {min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)}"
    print(f"{label:<66} {middle:6.3f} {f'({spread})':<38} {target:<8} {verdict:<7}{note}", flush=True)
