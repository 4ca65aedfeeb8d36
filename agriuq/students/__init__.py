"""The student that is kept with a run, and maps large fields in place of its ensemble."""
