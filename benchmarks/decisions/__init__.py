"""Error rates of screening and monitoring, and forecast errors of transfer."""
