"""Pure decisions. The time and the random source are always passed in."""
