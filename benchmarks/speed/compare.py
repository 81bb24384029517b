"""Alternates contenders and prints their ratios."""

import time
from statistics import median


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def alternate(contenders, rounds):
    """Each contender's figure in each round. The order turns, and a first round is thrown away."""
    figures = {name: [] for name in contenders}
    for turn in range(rounds + 1):
        names = list(contenders)
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            figures[name].append(contenders[name]())
    return {name: values[1:] for name, values in figures.items()}


def report(label, numerators, denominators, *, at_most=None, at_least=None, note=""):
    ratios = [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]
    middle = median(ratios)
    target = f"<= {at_most}" if at_most else f">= {at_least}" if at_least else ""
    verdict = "" if not target else "met" if (at_least or 0) <= middle <= (at_most or middle) else "MISSED"
    print(
        f"{label:<66} {middle:6.3f} ({min(ratios):.2f} to {max(ratios):.2f})  {target:<8} {verdict:<7}{note}",
        flush=True,
    )
