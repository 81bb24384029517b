"""An app that a site adds in the deploy that upgrades the package. Its migration needs a finished backfill."""
