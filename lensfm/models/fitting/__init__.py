"""What the families share: the steps of a fit, epochs and the tasks of ranking models."""
