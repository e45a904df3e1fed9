"""What an agent can be asked, and how that becomes a task vector or an objective."""
