"""The time of each public call and command on several tables, against a baseline."""
