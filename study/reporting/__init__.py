"""The page, tables, figures and terms that both studies' reports share."""
