"""Distribution shifts: the ways in which one flight differs from another, made synthetically."""
