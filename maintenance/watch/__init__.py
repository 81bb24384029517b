"""Health, incidents and the delivery of alerts."""
