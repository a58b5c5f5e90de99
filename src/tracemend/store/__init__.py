"""Which files make a run, what their events mean, and the Parquet cache of each."""
