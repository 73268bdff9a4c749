"""The two commands: options and printing, nothing else."""
