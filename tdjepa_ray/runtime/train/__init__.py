"""One run's driver, with its data loading and its evaluators."""
