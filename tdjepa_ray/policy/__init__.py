"""A trained agent: inferring a task's z, and acting."""
