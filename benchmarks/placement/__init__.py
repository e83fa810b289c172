"""Whole-job placement: how good its plans are predicted to be, and what they cost to make."""
