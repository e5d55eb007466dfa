"""The library calls behind the scripts in stages/, and behind `lensfm init` and `pin`."""
