"""Runs either study, on Ray or in this process, and tells an observer how it goes."""
