"""`dsml-lift script`."""
