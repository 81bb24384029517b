"""A bounded, seeded fault test on loopback. See docs/soak.md."""
