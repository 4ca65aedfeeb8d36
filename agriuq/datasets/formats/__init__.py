"""One reader for each label format, and the helpers that the readers share."""
