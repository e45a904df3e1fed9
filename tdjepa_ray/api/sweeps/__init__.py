"""From a sweep file to checked trials."""
