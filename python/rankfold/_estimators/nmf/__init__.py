"""Non-negative matrix factorization: the estimators and their conventions."""
