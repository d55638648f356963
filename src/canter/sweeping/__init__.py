"""Many runs from one file: grids, searches, and the machines that they run on."""
