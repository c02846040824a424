"""Table parsing, and extraction of the label, features and groups."""
