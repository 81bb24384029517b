"""One pass on many workers: the batch loop, over ranges that it leases. rules/ranges.py has the rules."""
