"""Input validation and encoding, the survey design, and chunked arrays."""
