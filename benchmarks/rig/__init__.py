"""What the benchmarks share: clusters, the peers that we compare with, and a timed client."""
