"""The Django site that the soak runs. Its tasks:

plain, heavy             check in every 0.1 s: for 1.7 leases, and for half a lease on the cluster
atomic, isolated         read their last number, and write the next one twice, 0.4 s apart
rows, pages              write a receipt for each row. `rows` outlasts its budget, so it moves to the cluster and back
tenants                  does the same for each of three tenants, one of which outlasts the budget
feed                     reads a source that grows. Some items fail once, and some raise a notice
accounts, account_pages  read rows that visitors write, wait, and then save(), bulk_update() or delete() them
loose_accounts, loose_pages  do the same with atomic=False
split                    saves rows that stay, with a number of workers that each deploy changes
tokens, carts            purge a plain table, and one with a cascade and a slow pre_delete receiver
threads                  purges trees too large for one transaction, with post_delete receivers that are slow or write
backfill_N               passes over its rows once. It is paused until just before storm N
canary_N                 fails just before storm N and succeeds just before the next, so each alert meets a storm
hung_function, hung_items, bad_rows  do the jobs that faults plant

In rows, pages, feed, tenants and split, a bad item writes its receipt and then always raises. SQLite has no heavy or
split. It has one writer, so there the waits inside transactions are a tenth as long.

Visitors insert, delete and withdraw rows just ahead of the task. They change a field that the task leaves alone, and
one that it changes too. They update two rows against a page's order, and a cart's line before the cart, which invites
deadlocks. They add to a thread, edit its posts and revive it while it is being deleted. No two visitors share a row, so
only a task can block one.
"""
