"""SHARP as published."""
