"""scEC: entropic clustering, significance and imputation."""
