"""The peers of `mmd_test`, and its power against them."""
