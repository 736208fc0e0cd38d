"""The saved format, which files and pickles share."""
