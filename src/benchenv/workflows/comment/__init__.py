"""`benchenv comment`: the one comment on a pull request."""
