"""What every layer shares: errors, settings, storage, threads and the arrays of ratings."""
