"""Which tools the model is shown, and in what form."""
