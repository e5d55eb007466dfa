"""Charts as SVG. A plotting library would take longer to import than the report to write."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000", "#999999"]
COLOURS += ["#882255", "#44aa99", "#332288", "#999933"]  # and four of Paul Tol's
WIDTH, HEIGHT = 560, 330
LEFT, RIGHT, TOP, BOTTOM = 60, 420, 36, 280


@dataclass(frozen=True)
class Line:
    label: str
    colour: str
    points: Sequence[Sequence[float]]
    dashed: bool = False


def _ticks(values: Sequence[float]) -> dict[float, str]:
    low, high = min(values), max(values)
    span = high - low or 1.0
    power = 10 ** math.floor(math.log10(span / 6))
    step = next(power * each for each in (1, 2, 5, 10) if span / (power * each) <= 6)
    numbers = range(math.floor(low / step), math.floor(high / step) + 2)
    return {number * step: f"{number * step:.6g}" for number in numbers}


def _axis(ticks: Mapping[float, str], start: float, end: float) -> Callable[[float], float]:
    low, high = min(ticks), max(ticks)
    return lambda value: round(start + (end - start) * (value - low) / (high - low or 1), 1)


def _canvas(title: str, height: int) -> tuple[Element, Callable[..., None]]:
    """Return a picture with its title, and a function that adds an element to it."""
    size = {"viewBox": f"0 0 {WIDTH} {height}", "width": str(WIDTH), "height": str(height)}
    font = {"font-family": "sans-serif", "font-size": "12"}
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "role": "img"} | size | font)

    def add(tag: str, text: str | None = None, **attributes: Any) -> None:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        SubElement(svg, tag, named).text = text

    add("title", title)
    add("rect", width=WIDTH, height=height, fill="white")
    add("text", title, x=LEFT, y=20, font_size=14, font_weight="bold")
    return svg, add


def heat_map(title: str, names: Sequence[str], values: Sequence[Sequence[float]]) -> str:
    """Draw a symmetric matrix: blue above zero, red below, and deeper where it is larger."""
    margin, cell = 140, min(36, 400 / len(names))
    svg, add = _canvas(title, round(TOP + len(names) * cell + margin - 30))
    largest, bottom = max(abs(v) for row in values for v in row) or 1, TOP + len(names) * cell
    label = {"text_anchor": "end", "font_size": min(12, round(cell))}
    for i, name in enumerate(names):
        middle = (i + 0.5) * cell + 4
        add("text", name[:18], x=margin - 6, y=TOP + middle, **label)
        add("text", name[:16], x=-bottom - 6, y=margin + middle, transform="rotate(-90)", **label)
        for j, value in enumerate(values[i]):
            x, y, depth = margin + j * cell, TOP + i * cell, round(0.7 * abs(value) / largest, 2)
            colour = COLOURS[0] if value > 0 else COLOURS[4]
            add("rect", x=x, y=y, width=cell, height=cell, fill=colour, fill_opacity=depth)
            if cell >= 30 and i != j:
                centre = {"x": x + cell / 2, "y": y + cell / 2 + 4, "text_anchor": "middle"}
                add("text", f"{value:.1f}", **centre)
    return tostring(svg, encoding="unicode")


def line_chart(
    title: str, labels: tuple[str, str], lines: Sequence[Line], x_ticks: Mapping[float, str] | None
) -> str:
    """Draw lines with a legend. Without `x_ticks`, round numbers are chosen."""
    svg, add = _canvas(title, HEIGHT)
    xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
    x_ticks, y_ticks = x_ticks or _ticks(xs), _ticks(ys)
    x, y = _axis(x_ticks, LEFT, RIGHT), _axis(y_ticks, BOTTOM, TOP)
    add("text", labels[0], x=(LEFT + RIGHT) / 2, y=HEIGHT - 12, text_anchor="middle")
    add(
        "text",
        labels[1],
        x=-(TOP + BOTTOM) / 2,
        y=14,
        text_anchor="middle",
        transform="rotate(-90)",
    )
    for tick, text in y_ticks.items():
        add("line", x1=LEFT, x2=RIGHT, y1=y(tick), y2=y(tick), stroke="#e3e3e3")
        add("text", text, x=LEFT - 8, y=y(tick) + 4, text_anchor="end")
    for tick, text in x_ticks.items():
        add("text", text, x=x(tick), y=BOTTOM + 18, text_anchor="middle")
    for number, line in enumerate(lines):
        stroke: dict[str, Any] = {
            "stroke": line.colour,
            "stroke_width": 2,
            "stroke_dasharray": 4 * line.dashed,
        }
        add(
            "polyline",
            points=" ".join(f"{x(a)},{y(b)}" for a, b in line.points),
            fill="none",
            **stroke,
        )
        for a, b in line.points if len(line.points) <= 10 and not line.dashed else ():
            add("circle", cx=x(a), cy=y(b), r=2.5, fill=line.colour)
        height = TOP + 6 + number * min(18, (HEIGHT - TOP - 10) / len(lines))
        add("line", x1=RIGHT + 8, x2=RIGHT + 28, y1=height, y2=height, **stroke)
        add("text", line.label, x=RIGHT + 32, y=height + 4, font_size=11)
    return tostring(svg, encoding="unicode")
