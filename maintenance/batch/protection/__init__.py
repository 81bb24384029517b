"""Keeps a handler from undoing what a visitor wrote to its items while it was running.

No lock is taken until the handler writes to its items' table. The rows are then locked and compared with what the
handler was given. `watch` has the rules, and `hooks` is how Django's save(), bulk_update() and delete() reach them.
"""
