"""Filter, score, device choice, whole-job placement and pool checks. No I/O."""
