"""The default test: a generalized covariance measure with a conditional randomization null."""
