"""What programs import to use fanin."""
