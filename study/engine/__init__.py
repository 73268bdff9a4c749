"""Runs trainings on Ray Tune. The only package that imports Ray and Optuna."""
