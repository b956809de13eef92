"""The rules. No I/O, no clock and no asyncio: state and inputs in, changes and outputs out."""


def is_compiled() -> bool:
    """`setup.py` compiles the rules if it can, and they then run several times as fast."""
    from . import step

    return not str(step.__file__).endswith(".py")
