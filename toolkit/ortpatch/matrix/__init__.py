"""The steps of running builds against workloads. `api/matrix.py` calls them in order."""
