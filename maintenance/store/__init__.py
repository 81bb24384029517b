"""Everything that is kept in the database or in Redis."""
