"""The experiments on house sales: Figure 3, Table 2 and forced acceptance in Table 4."""
