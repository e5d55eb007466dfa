"""The FM that ranks, by a softmax over the items."""
