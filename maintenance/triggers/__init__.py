"""What workers call. Schedule rows and queued messages store the paths, so they stay here."""
