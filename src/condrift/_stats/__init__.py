"""Statistical methods that several features use.

Every matrix in this package has the shape (columns, rows), so that one variable is contiguous.
"""
