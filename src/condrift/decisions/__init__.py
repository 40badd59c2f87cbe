"""What to do about drift: screening, transfer, monitoring, risk decomposition and saving."""
