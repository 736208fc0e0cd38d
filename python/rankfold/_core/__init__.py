"""What the rest stands on: the matrix in memory, parameters, threads and warnings."""
