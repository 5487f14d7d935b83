from functools import cache

from fitdoctor.lessons import teach


@cache
def taught(name, **given):
    return teach(name, given)
