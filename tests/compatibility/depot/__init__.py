"""A site that both the released code and today's can run. It uses public names only."""
