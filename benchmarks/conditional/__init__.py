"""Level, power and effect sizes of the conditional test."""
