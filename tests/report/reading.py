"""A report as its reader meets it."""

import io
from html.parser import HTMLParser

from rich.console import Console

from fitdoctor.report.html import page
from fitdoctor.report.terminal import summary


class Page(HTMLParser):
    def __init__(self, evidence):
        super().__init__()
        self.source, self.tags, self.attributes, self.texts = page(evidence), [], [], []
        self.feed(self.source)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        if self.tags[-1:] != ["style"]:
            self.texts.append(data)


def lines(evidence):
    console = Console(file=io.StringIO(), width=80, color_system=None)
    console.print(summary(evidence))
    return console.file.getvalue().splitlines()


def prose(evidence):
    return " ".join(" ".join(lines(evidence)).split())
