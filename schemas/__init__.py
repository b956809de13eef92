"""The wire types that users see, and their validation."""
