"""The learned one-step model, and the data that it is fitted on."""
