"""A site that each release, and today's code, can run. It uses public names only."""
