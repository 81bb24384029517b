"""Reads one call of `depot.actions` from each line of stdin, and answers it on a line of stdout."""

import json
import sys
import traceback
from importlib import import_module

import django

answers, sys.stdout = sys.stdout, sys.stderr
django.setup()
actions = import_module("depot.actions")
for line in sys.stdin:
    name, arguments, keywords = json.loads(line)
    try:
        answer = json.dumps({"value": getattr(actions, name)(*arguments, **keywords)})
    except Exception:
        answer = json.dumps({"error": traceback.format_exc()})
    print(answer, file=answers, flush=True)
