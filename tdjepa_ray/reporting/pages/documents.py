"""report.csv, report.md and report.tex. They hold no time and no path, so equal results give equal bytes."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched

from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.pages import analysis, records, tables
from tdjepa_ray.reporting.pages.tables import Entry, Table

SIGNATURE = "Written by tdjepa report"
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LATEX_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # the \\ before a row would take these for its own
    | {"±": r"$\pm$", "†": r"\dag{}", "‡": r"\ddag{}", "–": "--", "“": "``", "”": "''"}
    | {  # pdflatex knows no Greek text, and has no commands for the letters that look Latin
        sign: f"$\\{name}$"
        for sign in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
        for word in [unicodedata.name(sign).split()[-1].replace("LAMDA", "LAMBDA")]
        for name in [word.title() if sign.isupper() else word.lower()]
    }
)
_PAGE_LINES = 40  # a float cannot break across pages


def one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def as_csv(findings: Findings) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(records.COLUMNS)
    writer.writerows(map(_csv_cell, record.values()) for record in records.scores(findings))
    return text.getvalue()


def as_markdown(findings: Findings) -> str:
    parts = [f"<!-- {SIGNATURE} -->", f"# {_markdown(findings.title or 'Report')}", tally(findings)]
    sections = _sections(findings)
    for heading, section in sections.items():
        parts += [f"## {heading}", *(part for table in section for part in _markdown_table(table))]
    notes = "\n".join(f"- {_markdown(note)}" for note in _notes(findings, sections))
    return "\n\n".join([*parts, "## Notes", notes]) + "\n"


def as_latex(findings: Findings) -> str:
    parts, sections = [f"% {SIGNATURE}. Needs \\usepackage{{booktabs,graphicx}}."], _sections(findings)
    parts += [f"% {one_line(note)}" for note in (tally(findings), *findings.warnings)]
    for heading, section in sections.items():
        for table in section:
            caption = " ".join([f"{heading}: {table.title} ({table.unit}).", *tables.legend([table])])
            for page, lines in enumerate(batched(table.lines, _PAGE_LINES, strict=False)):
                parts += ["", *_latex_table(replace(table, lines=list(lines)), caption + " Continued." * bool(page))]
    return "\n".join(parts) + "\n"


def tally(findings: Findings) -> str:
    return "Trials: " + ", ".join(f"{count:,} {state}" for state, count in findings.counts.items()) + "."


def _sections(findings: Findings) -> dict[str, list[Table]]:
    sections = {
        "Zero-shot scores": tables.zero_shot(findings),
        "Cross-validated scores": tables.cross_validated(findings),
        "Against each other method": analysis.against(findings),
        "Aggregates": analysis.aggregates(findings),
        "Task by task": [tables.tasks(block) for block in findings.blocks],
        "Ablations": [tables.grid_points(block) for block in findings.blocks if findings.has_grid],
        "Chosen settings": [analysis.settings(block) for block in findings.blocks],
        "With the world model": tables.improved(findings),
        "Fine-tuning": [tables.finetuning(panel) for panel in findings.panels],
    }
    filled = {heading: [table for table in section if table.lines] for heading, section in sections.items()}
    return {heading: section for heading, section in filled.items() if section}


def _notes(findings: Findings, sections: dict[str, list[Table]]) -> list[str]:
    return [*tables.legend([table for section in sections.values() for table in section]), *findings.warnings]


def _csv_cell(value: object) -> object:
    if isinstance(value, str):  # a spreadsheet runs text that starts like a formula, unless a quote comes first
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + one_line(value)
    return format(value, ".8g") if isinstance(value, float) else value


def _markdown(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", one_line(text))


def _latex(text: str) -> str:
    return one_line(text).translate(_LATEX_SIGNS)


def _cells(table: Table, escape: Callable[[str], str], bold: str, italic: str) -> Iterator[list[str]]:
    """The header and the lines. `bold` and `italic` are patterns for `%`."""

    def styled(each: Entry, quoted: bool) -> str:
        return (italic if quoted else bold if each.bold else "%s") % escape(each.text) if each.text else ""

    yield [escape(text) for text in table.header]
    for line in table.lines:
        yield [styled(each, line.kind == "paper") for each in (Entry(line.text), *line.entries)]


def _markdown_table(table: Table) -> Sequence[str]:
    header, *lines = _cells(table, _markdown, "**%s**", "*%s*")
    rows = [header, ["---", *["--:"] * (len(header) - 1)], *lines]
    return f"### {_markdown(f'{table.title} ({table.unit})')}", "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _latex_table(table: Table, caption: str) -> Sequence[str]:
    header, *lines = (" & ".join(row) + r" \\" for row in _cells(table, _latex, r"\textbf{%s}", r"\textit{%s}"))
    return (
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{_latex(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *lines, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    )
