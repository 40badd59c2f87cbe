"""One module per command. Each defines `COMMAND`, and imports its dependencies lazily."""
