"""The side-channel report: a page, its figures and its tables, from saved rows alone."""
