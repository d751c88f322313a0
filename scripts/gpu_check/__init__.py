"""The parts of `scripts/gpu-check`. They use the standard library alone."""
