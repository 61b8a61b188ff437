"""The fastest ring and primes for a managed program on Lattigo that are secure and precise enough."""
