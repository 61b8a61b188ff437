"""Why a relinearization or a bootstrap is there, and why a value is secret and has its degree, level and depth."""
