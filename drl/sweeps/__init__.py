"""Many runs at once: grids and searches, on Hydra's launchers."""
