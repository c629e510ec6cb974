"""Plans a run, and measures its arms in turns, round by round."""
