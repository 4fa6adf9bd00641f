"""EM, the factor model, conditional distributions and whitening."""
