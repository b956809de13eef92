"""The rules. No I/O, no clock and no asyncio: state and inputs in, changes and outputs out."""
