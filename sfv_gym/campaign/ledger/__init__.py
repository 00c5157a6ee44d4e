"""The campaign's record, in SQLite: the catalogue, each view with its probability, each reward."""
