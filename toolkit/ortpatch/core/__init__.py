"""What every stage needs: errors, records, the cache, processes and downloads."""
