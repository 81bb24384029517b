"""What a site writes: the decorator, its options and the batch classes."""
