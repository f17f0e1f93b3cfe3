"""Prints results as the rows of a Markdown table."""


def row(*cells, digits=0):
    formats = {float: f",.{digits}f", int: ","}
    texts = (format(cell, formats.get(type(cell), "")) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
