"""Timings, simulations and real-data studies. None of it is installed."""
