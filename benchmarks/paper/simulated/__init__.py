"""The simulations of Tables 1, 4 and 5."""
