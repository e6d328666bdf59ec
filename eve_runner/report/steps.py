"""The graph of steps, with those marked at which two runs differ."""

import math
from collections.abc import Iterator

from eve_runner.graph.trace import TakenStep, Trace
from eve_runner.report.charts.drawing import ALERT, COLOURS, INK, MUTED, RULE, WIDTH, Drawing, Key, clipped
from eve_runner.runs.document import Block, Figure, Heading, ResultTable, counted

FILLS = {
    "computed": COLOURS[0],
    "reused": "#a9cbe3",
    "same output": RULE,
    "output differs": ALERT,
    "only in A": COLOURS[4],
    "only in B": COLOURS[6],
}
DIFFERING = ("output differs", "only in A", "only in B")
PINS, RESULT = "(pinned inputs)", "(result)"
ONE_A_ROW = 12  # with more steps than this, a row holds all whose names start alike
SPINE, SQUARES, PITCH, MOST_LINES = 130, 320, 10, 4
A_LINE = (WIDTH - SQUARES) // PITCH


def graph_section(trace: Trace, other: Trace | None) -> Iterator[Block]:
    states = _states(trace, other)
    ours = {step.name for step in trace.steps}
    steps = trace.steps + [step for step in (other.steps if other else []) if step.name not in ours]
    first = next((step.name for step in steps if states[step.name] == "output differs"), None)
    taken = counted(len(trace.steps), "step")
    caption = f"The run took {taken}. A square is a step, and an arc leads from an output to its use."
    if first:
        differing = counted(sum(state in DIFFERING for state in states.values()), "step")
        caption += f" The runs differ in {differing}, and first part at {first}, which is outlined."
    elif other:
        caption += " Every step that both runs took gave the same output."
    yield Heading("Graph")
    yield Figure("graph", caption, _draw(steps, states, first))
    rows = [(it.name, states[it.name], it.recipe.operation, it.seconds, it.key, it.output) for it in steps]
    yield ResultTable("steps", "Every step.", ("step", "state", "operation", "seconds", "key", "output"), rows, shown=0)


def _states(trace: Trace, other: Trace | None) -> dict[str, str]:
    if other is None:
        return {step.name: "reused" if step.reused else "computed" for step in trace.steps}
    theirs = {step.name: step.output for step in other.steps}
    states = dict.fromkeys(theirs, "only in B")
    for step in trace.steps:
        same = "same output" if theirs.get(step.name) == step.output else "output differs"
        states[step.name] = same if step.name in theirs else "only in A"
    return states


def _draw(steps: list[TakenStep], states: dict[str, str], first: str | None) -> str:
    row_of = {step.name: step.name if len(steps) <= ONE_A_ROW else step.name.partition("/")[0] for step in steps}
    rows: dict[str, list[TakenStep]] = {PINS: []}
    for step in steps:
        rows.setdefault(row_of[step.name], []).append(step)
    rows[RESULT] = []
    drawing, levels = Drawing(), {}
    for name, members in rows.items():
        level = levels[name] = drawing.bottom + 11
        ink = ALERT if any(states[it.name] in DIFFERING for it in members) else INK if members else MUTED
        drawing.add("circle", cx=SPINE, cy=level, r=3.5, fill=ink)
        drawing.text((SPINE + 10, level), clipped(name, 20), colour=ink, bold=bool(members))
        drawing.bottom = level + (_squares(drawing, members, states, first, level) if members else PITCH)
    arcs = {(row_of[earlier], row_of[step.name]) for step in steps for earlier in step.after.values()}
    arcs = {(source, target) for source, target in arcs if source != target}
    sources, targets = {source for source, _ in arcs}, {target for _, target in arcs}
    arcs |= {(PINS, row) for row in row_of.values() if row not in targets}
    arcs |= {(row, RESULT) for row in row_of.values() if row not in sources}
    for source, target in sorted(arcs):
        start, end = levels[source], levels[target]
        edge, reach = SPINE - 4, SPINE - 22 - 130 * abs(end - start) / drawing.bottom
        path = f"M{edge} {start}C{reach:.1f} {start} {reach:.1f} {end} {edge - 5} {end}"
        drawing.add("path", f"{source} to {target}", d=path, fill="none", stroke=MUTED, stroke_width=0.7)
        drawing.add("path", d=f"M{edge} {end}l-6-2.6v5.2z", fill=MUTED)
    drawing.legend([Key(state, fill, "square") for state, fill in FILLS.items() if state in states.values()])
    return drawing.svg()


def _squares(drawing: Drawing, steps: list[TakenStep], states: dict[str, str], first: str | None, y: float) -> float:
    """Gives the height taken. In a long row a square stands for several steps, and shows the gravest of them."""
    drawing.text((SQUARES - 10, y), f"{len(steps):,}", "end", colour=MUTED)
    each = math.ceil(len(steps) / (A_LINE * MOST_LINES))
    bins = [steps[at : at + each] for at in range(0, len(steps), each)]
    for number, members in enumerate(bins):
        line, place = divmod(number, A_LINE)
        step = max(members, key=lambda it: (it.name == first, list(FILLS).index(states[it.name])))
        state, more = states[step.name], f" (the square stands for {len(members)} steps)" if each > 1 else ""
        drawing.add(
            "rect",
            f"{step.name}: {state}, {step.seconds:.2f} s{more}",
            x=SQUARES + place * PITCH,
            y=y - 4 + line * PITCH,
            width=8,
            height=8,
            fill=FILLS[state],
            stroke=INK if step.name == first else None,
            stroke_width=2 if step.name == first else None,
        )
    height = math.ceil(len(bins) / A_LINE) * PITCH
    if each > 1:
        drawing.text((SPINE + 10, y + 16), f"{each} steps a square", colour=MUTED, size=11)
    return height
