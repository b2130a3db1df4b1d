"""Tables as text and as HTML. The HTML sets no colour, so it follows a notebook's light or dark theme."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def text_table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def html_table(title: str, rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    from html import escape  # its table of entities is slow to import

    def line(tag: str, row: Sequence[object]) -> str:
        cells = (f'<{tag} style="text-align:left;padding:.15em .7em">{escape(str(cell))}</{tag}>' for cell in row)
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<thead>{line('th', header)}</thead>" if header else ""
    body = "".join(line("td", row) for row in rows)
    return f"<div><b>{escape(title)}</b><table>{head}<tbody>{body}</tbody></table></div>"
