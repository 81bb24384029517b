"""What a purge needs beyond any batch: its preview, its cascades and its files."""
