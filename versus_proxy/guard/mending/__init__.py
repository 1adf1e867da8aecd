"""Changes to a history that the server would reject, or that the model would go wrong on."""
