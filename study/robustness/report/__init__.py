"""The robustness study's page."""
