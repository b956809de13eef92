"""HTTP and the console."""
