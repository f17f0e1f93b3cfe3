"""Prints results as the rows of a Markdown table."""


def row(*cells, digits=0):
    texts = (f"{cell:,.{digits}f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
