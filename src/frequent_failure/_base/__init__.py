"""Small tools and plain records, which depend on nothing else here."""
