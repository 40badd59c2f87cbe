"""Transfer with a user's estimator, by selecting and weighting its training rows."""
