"""Strict conversion of CSV, Parquet and spreadsheet files to numbers, labels and dates."""
