"""What a run leaves on disk: journals, models, migrations. It knows no particular study."""
