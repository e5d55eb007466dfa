"""What every layer shares: errors, settings, storage, threads and array helpers."""
