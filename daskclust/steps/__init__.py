"""What one task computes, how partial results combine, and how to finish."""
