"""The side-channel study. `study.py` joins its steps: intake, planning, scheduling and report."""
