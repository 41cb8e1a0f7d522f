"""Users' text, as it may be printed."""


def printable(value: object) -> str:
    """Users' text on one line, with nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in str(value))
