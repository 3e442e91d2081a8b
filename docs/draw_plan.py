"""Turns the output of `vlmcli plan` into the picture in memory-and-time.md.

vlmcli plan ARGUMENTS | python docs/draw_plan.py 'vlmcli plan ARGUMENTS' > docs/plan.svg
"""

import sys
from html import escape
from pathlib import Path

_CHARACTER, _LINE, _MARGIN = 8.45, 19, 16

lines = [f"$ {sys.argv[1]}", *sys.stdin.read().replace(str(Path.home()), "~").splitlines()]
width, height = round(max(map(len, lines)) * _CHARACTER) + 2 * _MARGIN, len(lines) * _LINE + 2 * _MARGIN
print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">')
print('<rect width="100%" height="100%" rx="6" fill="#1e1e2e"/>')
print('<g font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14" fill="#e0e0e0">')
for row, line in enumerate(lines):
    print(f'<text x="{_MARGIN}" y="{_MARGIN + 14 + row * _LINE}">{escape(line).replace(" ", "&#160;")}</text>')
print("</g></svg>")
