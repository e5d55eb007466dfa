"""Many fits at once, and results side by side: cross-validation, tuning and comparison."""
