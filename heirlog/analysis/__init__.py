"""What the rules derive, in terms of the IR, and what follows from it: executions, costs and noise."""
