"""Runs a study. See --help."""

from study.cli.run import main

if __name__ == "__main__":
    main()
