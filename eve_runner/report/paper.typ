// Lays out a document that arrives as JSON. Its strings are never evaluated, so a user's text stays text.
#let report = json(bytes(sys.inputs.document))
#let (year, month, day) = report.date.slice(0, 10).split("-").map(int)
#let muted = rgb("#5f6670")
#let fixed = "DejaVu Sans Mono"

#set document(title: report.title, keywords: report.receipts.map(id => "eve-receipt-" + id), date: datetime(year: year, month: month, day: day))
#set page(paper: "a4", margin: (x: 19mm, top: 19mm, bottom: 22mm), footer: context {
  set text(8pt, muted)
  [Receipt #report.receipts.map(id => text(font: fixed, 7pt, id.slice(0, 16))).join[ against ]]
  h(1fr)
  counter(page).display("1 of 1", both: true)
})
#set text(font: ("Libertinus Serif", fixed), size: 10pt, lang: "en", hyphenate: false)
#show heading: set text(12pt)
#show heading: set block(above: 16pt, below: 9pt)
#show figure: set block(above: 10pt, below: 14pt)
#show figure.where(kind: table): set figure.caption(position: top)
#show figure.caption: it => block(width: 100%, sticky: it.kind == table, align(left, text(9pt)[
  *#it.supplement #context it.counter.display().* #it.body
]))

// A long word with nowhere to break would run off the page.
#let breakable(string, most: 28) = {
  show regex("[!-~]{" + str(most) + ",}"): word => word.text.clusters().chunks(4).map(it => box(it.join())).join()
  string
}

#let cell(string, style) = if style == "literal" {
  text(font: fixed, 7pt, breakable(string, most: 65))
} else {
  breakable(string, most: 48)
}

#let tabulated(it) = {
  show figure: set block(breakable: it.rows.len() > 16)
  figure(kind: table, caption: breakable(it.caption, most: 65), {
    set text(8.5pt)
    table(
      columns: it.header.len(),
      align: it.styles.map(style => if style == "number" { right } else { left }),
      stroke: none,
      column-gutter: 1fr,
      inset: (x: 4pt, y: 2.9pt),
      table.header(table.hline(stroke: 0.8pt), ..it.header.map(strong), table.hline(stroke: 0.4pt)),
      ..it.rows.map(row => row.zip(it.styles).map(pair => cell(..pair))).flatten(),
      table.hline(stroke: 0.8pt),
    )
  })
}

#let marks = (
  plain: it => it,
  read: highlight.with(fill: rgb("#bfdff5")),
  edited: highlight.with(fill: rgb("#ffd09e")),
  generated: it => underline(stroke: (dash: "dotted"), offset: 3.5pt, text(muted, it)),
)

#let passage(it) = block(width: 100%, fill: rgb("#f6f7f9"), inset: 7pt, radius: 2pt, above: 6pt, below: 6pt, {
  block(below: 6pt, sticky: true, text(8pt, muted, strong(it.label)))
  set text(font: fixed, size: 9.5pt, dir: if it.direction == "rtl" { rtl } else { ltr })
  par(it.stretches.map(((string, mark)) => marks.at(mark)(breakable(string, most: 60))).sum(default: []))
})

#block(below: 9pt, text(19pt, strong(breakable(report.title))))
#text(11pt, muted)[#breakable(report.subtitle, most: 65) · #report.date.slice(0, 10)]
#line(length: 100%, stroke: 0.4pt + muted)

#for it in report.blocks {
  if it.type == "heading" {
    heading(it.text)
  } else if it.type == "paragraph" {
    par(breakable(it.text))
  } else if it.type == "points" {
    list(..it.items.map(((lead, rest)) => [*#lead* #breakable(rest, most: 65)]))
  } else if it.type == "figure" {
    figure(image(bytes(it.svg), format: "svg", width: 100%), caption: breakable(it.caption, most: 65))
  } else if it.type == "table" {
    tabulated(it)
  } else if it.type == "passage" {
    passage(it)
  }
}
