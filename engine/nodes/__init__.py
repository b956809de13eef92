"""Nodes made ready to run: checked, compiled and kept in all their versions."""
