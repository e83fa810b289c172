"""Which job a pod belongs to, its rank, and what it trains. Pure."""
