"""One script for each stage of dvc.yaml: it reads params, calls lensfm, and writes its outputs."""
