"""Coverage and error of the risk estimates and of their decomposition."""
