"""A profile as one page: no script, no other file, no network."""

import html
import math
from collections.abc import Iterable
from importlib import resources

from tfrecord_kit.common.text import printable
from tfrecord_kit.profiling.reports import text_report
from tfrecord_kit.profiling.reports.wording import figure
from tfrecord_kit.profiling.results import Change, Experiment, Findings


def page(profile: Findings) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>Input profile: {_text(profile.source)}</title>\n"
        f"<body>\n{fragment(profile)}\n</body>\n</html>\n"
    )


def fragment(profile: Findings) -> str:
    """The report as one element, whose styles apply only inside it, for a notebook."""
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    figures = "".join(
        f"<div><dt>{name}</dt><dd>{value}</dd></div>"
        for name, value in text_report.overall(profile)
    )
    parts = [
        f"<style>{style}</style>",
        f'<h1>Input profile</h1><p class="muted">{_text(text_report.title(profile))}</p>',
        f'<p class="verdict">{_text(profile.verdict)}</p>',
        _plan(profile),
        _stages(profile),
        f"<dl>{figures}</dl>",
        _rates(profile),
        _our_reader(profile),
        *(_experiments(title, tried) for title, tried in text_report.experiments(profile)),
        *(
            f"<h2>{title}</h2><ul>{''.join(f'<li>{_text(text)}</li>' for text in texts)}</ul>"
            for title, texts in text_report.remarks(profile)
        ),
    ]
    # The last class keeps a notebook from reading a name with dollar signs as mathematics.
    return '<div class="tfrk-profile tex2jax_ignore">\n' + "\n".join(parts) + "\n</div>"


def _text(text: str) -> str:
    return html.escape(printable(text))


def _bar(share: float, label: str) -> str:
    return f'<div class="bar"><i style="width:{share * 78:.1f}%"></i><span>{label}</span></div>'


def _table(header: Iterable[str], rows: Iterable[str]) -> str:
    heads = "".join(f"<th>{name}</th>" for name in header)
    head = f"<tr>{heads}</tr>" if heads else ""
    return f'<div class="scroll"><table>{head}{"".join(rows)}</table></div>'


def _row(cells: Iterable[str], kind: str = "") -> str:
    return f'<tr class="{kind}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def _change(change: Change) -> str:
    return (
        f"<b>{_text(change.change)}</b><code>{_text(change.how)}</code>"
        f'<span class="muted">Cost: {_text(change.cost)}.</span>'
    )


def _plan(profile: Findings) -> str:
    items = "".join(f"<li>{_change(change)}</li>" for change in profile.plan.changes)
    return items and f"<h2>Plan: {text_report.plan_summary(profile)}</h2><ol>{items}</ol>"


def _our_reader(profile: Findings) -> str:
    if not (reader := profile.our_reader):
        return ""
    summary = _text(text_report.reader_summary(profile, reader))
    return f"<h2>Our reader</h2><p>{summary}</p><code>{_text(reader.call)}</code>"


def _stages(profile: Findings) -> str:
    rows = (
        _row(
            [
                *map(_text, text_report.cells(stage)),
                _bar(stage.share, text_report.share_label(stage)),
            ],
            "limit" if stage.name == profile.bottleneck else "",
        )
        for stage in profile.stages
    )
    return (
        '<h2>Where the time goes</h2><p class="muted">Rate, spread and cores are those of the '
        "pipeline cut after the stage. CPU time is the stage's own, for each image.</p>"
        + _table(text_report.COLUMNS, rows)
    )


def _rates(profile: Findings) -> str:
    rates = [
        (stage.name, stage.images_per_s, "limit" if stage.name == profile.bottleneck else "")
        for stage in profile.stages
    ]
    if profile.target:
        rates.append((f"needed by {profile.target.source}", profile.target.images_per_s, "target"))
    logarithms = [math.log10(rate) for _, rate, _ in rates]
    low, high = math.floor(min(logarithms) - 0.3), max(logarithms)
    rows = (
        _row([_text(name), _bar((logarithm - low) / (high - low), figure(rate))], kind)
        for (name, rate, kind), logarithm in zip(rates, logarithms, strict=True)
    )
    return (
        '<h2>Images/s after each stage</h2><p class="muted">On a logarithmic scale that starts at '
        f"{figure(10.0**low)}.</p>{_table((), rows)}"
    )


def _experiments(title: str, experiments: tuple[Experiment, ...]) -> str:
    longest = max(2.0, *(experiment.speedup for experiment in experiments))
    rows = (
        _row(
            [
                _change(experiment),
                _bar(experiment.speedup / longest, text_report.speedup(experiment))
                + f'<span class="muted">{text_report.speedup_range(experiment)}</span>',
            ],
            "change",
        )
        for experiment in experiments
    )
    return f"<h2>{title}</h2>{_table((), rows)}"
