"""The worker process and the runs that use it. Only `worker` and `jobs`, which run in that process, load torch."""
