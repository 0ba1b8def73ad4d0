"""The table and the chart that the docs show."""

import json
import re
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[2] / "docs"
MEDIANS = Path(__file__).with_name("medians.json")
CONTENDERS = ("limner", "dramatiq", "celery", "taskiq")

Medians = dict[str, dict[str, dict[str, float]]]


class Figure(NamedTuple):
    load: str
    key: str
    label: str
    more_is_better: bool = False
    digits: int = 0
    charted: bool = False


FIGURES = (
    Figure("small", "jobs_per_s", "Small images: jobs a second", True, charted=True),
    Figure("small", "cpu_ms", "Small images: worker CPU, ms a job", digits=2, charted=True),
    Figure("large", "jobs_per_s", "Large images: jobs a second", True, charted=True),
    Figure("large", "cpu_ms", "Large images: worker CPU, ms a job", digits=2, charted=True),
    Figure("idle", "median_ms", "One job at a time: submit to event, ms", digits=1),
    Figure("inflight", "done", "5,000 slow calls at once: done in 60 s", True),
    Figure("inflight", "seconds", "5,000 slow calls at once: seconds", digits=1),
    Figure("inflight", "peak_mb", "5,000 slow calls at once: peak MB"),
    Figure("quota", "seconds", "Undeclared quota: seconds (25 at best)", digits=1),
    Figure("quota", "refused", "Undeclared quota: 429s for 500 jobs", charted=True),
    Figure("crash", "done", "A worker killed: done of 200 in 45 s", True, charted=True),
)


def table(medians: Medians) -> str:
    lines = ["| | " + " | ".join(name.title() for name in CONTENDERS) + " |", "|---|" + "---:|" * len(CONTENDERS)]
    for figure in FIGURES:
        if figure.load in medians:
            values = [medians[figure.load][name][figure.key] for name in CONTENDERS]
            best = max(values) if figure.more_is_better else min(values)
            cells = [f"{value:,.{figure.digits}f}".join(["**" * (value == best)] * 2) for value in values]
            lines.append(f"| {figure.label} | {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(medians: Medians) -> str:
    shapes = []
    for index, figure in enumerate(figure for figure in FIGURES if figure.charted):
        left, top = 20 + index % 2 * 400, 30 + index // 2 * 130
        values = [medians[figure.load][name][figure.key] for name in CONTENDERS]
        better = "more" if figure.more_is_better else "less"
        shapes.append(f'<text x="{left}" y="{top}" font-weight="600">{figure.label} ({better} is better)</text>')
        for row, (name, value) in enumerate(zip(CONTENDERS, values, strict=True)):
            y, width, colour = top + 12 + row * 22, 230 * value / max(values), "#b3bac4" if row else "#2563eb"
            shapes.append(
                f'<text x="{left}" y="{y + 13}">{name.title()}</text>'
                f'<rect x="{left + 72}" y="{y}" width="{width:.0f}" height="16" fill="{colour}"/>'
                f'<text x="{left + 78 + width:.0f}" y="{y + 13}">{value:,.{figure.digits}f}</text>'
            )
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 410" font-family="sans-serif" font-size="12">'
    return "\n".join([opening, '<rect width="820" height="410" fill="#fff"/>', *shapes, "</svg>\n"])


def publish(fresh: Medians) -> None:
    """Loads that were not run keep their last figures."""
    medians = json.loads(MEDIANS.read_text()) | fresh
    MEDIANS.write_text(json.dumps(medians, indent=1) + "\n")
    page = DOCS / "performance.md"
    between = r"(?<=<!-- bench -->\n).*?(?=<!-- /bench -->)"
    page.write_text(re.sub(between, lambda _: table(medians) + "\n", page.read_text(), flags=re.DOTALL))
    (DOCS / "performance.svg").write_text(chart(medians))
