"""Measured bandwidth: profiles and benchmark logs in, tables and findings out."""
