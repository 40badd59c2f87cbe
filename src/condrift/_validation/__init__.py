"""Input validation: arguments are checked and encoded here as float64 arrays and codes."""
