"""Helpers for the self-contained HTML reports and their figures."""
