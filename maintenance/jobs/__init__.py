"""Tasks with several jobs: one for each subject, or for each set of parameters."""
