"""The world model: one-step predictors, and the controllers, plans and forecasts that are made with them."""
