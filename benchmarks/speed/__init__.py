"""Speed, as ratios to a contender within one run. See docs/performance.md."""
