"""What every other folder may use: JSON, the settings and the names in a report. It imports none of them."""
