"""Traces of any format behind one interface, the checks on them, and their preprocessing."""
