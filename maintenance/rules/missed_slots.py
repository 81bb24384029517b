"""A score that rises when a job misses a scheduled run for want of a turn, and falls more slowly when it does not.

Three misses in a row reach the limit, and so does missing every other run. A single miss is soon forgotten.
"""

FOR_A_MISS, FOR_A_HIT, HIGHEST = 2, -1, 6
_LIMIT = 5


def are_too_many(score: int) -> bool:
    return score >= _LIMIT
