"""Running the rules: fact export, the Soufflé subset, and the two engines."""
