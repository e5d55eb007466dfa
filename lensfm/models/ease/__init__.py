"""EASE, the item-item model in closed form."""
