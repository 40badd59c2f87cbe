"""From input files and options to datasets, fitted tests and checkpoints."""
