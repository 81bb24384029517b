"""Each kind of cursor, by name. The tests read this too, so it imports nothing."""

# The model and the ordering.
KEYS = {
    "integer": ("Row", ["pk"]),
    "text": ("TextKey", ["pk"]),
    "uuid": ("UuidKey", ["pk"]),
    "datetime": ("MomentKey", ["pk"]),
    "decimal": ("DecimalKey", ["pk"]),
    "composite": ("CompositeKey", ["pk"]),
}
ORDERINGS = {
    **KEYS,
    **{
        f"by_{name}": ("Row", [name]) for name in ("rank", "text", "moment", "day", "amount", "ratio", "length", "blob")
    },
    "integer_descending": ("Row", ["-pk"]),
    "composite_descending": ("CompositeKey", ["-pk"]),
    "by_moment_descending": ("Row", ["-moment"]),
    "both_directions": ("Row", ["-amount", "rank"]),
    "database_time": ("Stamped", ["created"]),
    "database_time_descending": ("Stamped", ["-created"]),
    "database_time_tied": ("StampedTogether", ["created"]),
    "database_time_tied_descending": ("StampedTogether", ["-created"]),
}
ORDERINGS_SINCE_0_2 = {
    "nullable": ("Row", ["maybe"]),
    "nullable_descending": ("Row", ["-maybe"]),
    "related": ("Row", ["parent__rank"]),
    "computed": ("Row", ["doubled"]),
}
# No database can store both of these characters as they are, in text or in JSON.
AWKWARD = "NUL \0, half a pair \ud83d, 😀"
# An item's key, from its number.
FEEDS = {
    "feed_of_numbers": lambda number: number * 10,
    "feed_of_texts": lambda number: f"é/{99 - number}",
    "feed_of_lists": lambda number: ["2024-03-31", number],
    "feed_of_awkward_texts": lambda number: f"{AWKWARD} {number}",
}
