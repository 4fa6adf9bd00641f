"""Single and multiple imputation: regressions, donor matching, constraints and censoring."""
