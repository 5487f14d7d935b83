"""`fitdoctor lesson`."""


def lesson() -> None:
    raise NotImplementedError
