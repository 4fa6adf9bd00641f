"""The outcome regressions and the propensities of a table's missing values."""
