"""A folder or module for each analysis: its settings, its passes and its maths."""
