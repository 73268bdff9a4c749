"""Which jobs come next, given the rows so far, and how a worker carries one out."""
