"""The robustness study. `study.py` joins its steps: images, planning, scheduling and report."""
