"""What a batch with once=True does so that it skips no row and handles none twice."""
