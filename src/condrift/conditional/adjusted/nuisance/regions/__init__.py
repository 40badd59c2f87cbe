"""Regions of the feature space that both select the batch and shift the outcome.

A rule such as "the sum of four features exceeds a threshold" is a jump that smooth terms only
approximate, and what they miss looks like drift. Regions are therefore fitted to the label and the
outcome together, as in projection pursuit (Friedman and Stuetzle, 1981). A sigmoid of a
polynomial and a sum of boxes compete by their penalized likelihood.
"""
