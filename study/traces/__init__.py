"""Trace files: one reader per format behind one interface, and the checks on them."""
