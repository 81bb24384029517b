"""Isolated runs. The process that wants a run starts a supervisor, which forks the child that does it.

The supervisor runs none of the task's code, so it can always renew the lease, kill the child and record its death.
"""
