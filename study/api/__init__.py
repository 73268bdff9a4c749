"""`study.run` and `study.open`: the studies for a notebook or a program."""
