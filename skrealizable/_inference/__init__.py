"""Estimands, their variance under a survey design, intervals, bounds, summaries and pooling."""
