"""Rolling out policies, for scores and for videos."""
