"""Kernels for "High-Dimensional Gaussian Mean Estimation under Realizable Contamination".

Each row of a Gaussian population is observed with a probability in [1 - epsilon, 1] that may
depend on its values (Definition 1.1). Theorem, fact and line numbers refer to that paper.

- `univariate` estimates the mean of one projection, from its `histogram` and profile `likelihood`.
- `tournament` selects the warm start among list-decoded candidates (Algorithm 1, line 5).
- `spectral` (Hermite tensors) and `pursuit` find the non-Gaussian subspace (lines 8 to 13).
- `cover` combines univariate estimates within that subspace (line 14).
- `population` assembles the estimate for a table, and corrects columns with missing entries.
- `lower_bound` and `hidden_shift` compute the minimax and moment-matching lower bounds.
"""
