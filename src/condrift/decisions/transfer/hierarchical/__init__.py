"""The built-in model: a hierarchical generalized additive model, with empirical Bayes priors.

    link(E[y]) = offset + shared surface(x) + group effects(x)

`population` fits the sources, `prior` turns that fit into a mixture prior for the target's
coefficients, and `posterior` updates it with the target's rows. Matrices are (columns, rows).
"""
