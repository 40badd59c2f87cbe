"""A command's result as terminal text, JSON, CSV and an HTML page."""
