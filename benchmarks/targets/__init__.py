"""How fanin scales, idles and recovers."""
