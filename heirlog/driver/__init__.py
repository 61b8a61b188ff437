"""The pass manager, HEIR's stages, and building and running Go."""
