"""Model shapes, the job spec, memory, traffic and layout search. Pure."""
