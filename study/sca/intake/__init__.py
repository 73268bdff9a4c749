"""From a user's file to traces that can be trusted, and a first look at where they leak."""
