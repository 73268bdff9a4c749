"""Which trainings come next, given the rows so far."""
