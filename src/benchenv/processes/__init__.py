"""Child processes under deadlines, with capped logs and no descendants left behind."""
