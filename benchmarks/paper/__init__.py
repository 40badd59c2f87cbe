"""Section 5 of the CDD paper, with every baseline that it names, against the default test."""
