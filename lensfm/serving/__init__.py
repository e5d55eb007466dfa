"""Using a trained model by ids and titles: the `Model` class, and the readers of its inputs."""
