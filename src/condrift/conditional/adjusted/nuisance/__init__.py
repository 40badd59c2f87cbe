"""The nuisance models of the pooled rows: the outcome's mean and scale, and the propensity."""
