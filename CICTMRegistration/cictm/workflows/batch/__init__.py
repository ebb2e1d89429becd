"""Running a table of scans on workers, for every command that takes one."""
