"""Analyses saved runs and trace files, and writes simulated traces. See --help."""

from study.cli.analyze import main

if __name__ == "__main__":
    main()
