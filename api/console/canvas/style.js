/** Cytoscape's stylesheet, in the page's colours. */
export function canvasStyle() {
  const page = getComputedStyle(document.documentElement);
  const colour = (name) => page.getPropertyValue(`--${name}`).trim();
  const line = (name) => ({ "line-color": colour(name), "target-arrow-color": colour(name) });
  const path = (kind, tone) => [
    [
      `node[kind="${kind}"]`,
      { "background-color": colour(`${tone}-wash`), color: colour(tone), "border-width": 0 },
    ],
    [`edge[kind="${kind}"]`, line(tone)],
  ];
  const rules = [
    ["core", { "active-bg-opacity": 0 }],
    [
      "node",
      {
        shape: "round-rectangle",
        width: 116,
        height: 28,
        label: "data(label)",
        color: colour("ink"),
        "font-family": page.fontFamily,
        "font-size": 13,
        "text-valign": "center",
        "background-color": colour("surface"),
        "border-width": 1,
        "border-color": colour("edge"),
        "overlay-opacity": 0,
      },
    ],
    ['node[kind="open"]', { "border-style": "dashed", color: colour("muted") }],
    [
      'node[kind="merge"]',
      {
        width: 200,
        height: 96,
        color: "#fff",
        "font-size": 15,
        "font-weight": 600,
        "text-margin-y": -26,
        "background-color": colour("teal"),
        "border-width": 0,
      },
    ],
    [
      'node[kind="rule"], node[kind="count"]',
      { events: "no", "z-index": 1, "background-opacity": 0, "border-width": 0 },
    ],
    ['node[kind="rule"]', { color: "#c4ece6" }],
    [
      'node[kind="count"]',
      {
        width: 176,
        height: 24,
        color: "#fff",
        "font-weight": 600,
        "background-color": "#000",
        "background-opacity": 0.22,
      },
    ],
    ['node[kind="merge"][!active]', { "background-opacity": 0.55 }],
    [
      "node.chosen",
      {
        "outline-width": 3,
        "outline-offset": 3,
        "outline-color": colour("accent"),
        "outline-opacity": 0.5,
      },
    ],
    [
      "edge",
      {
        width: 1.5,
        events: "no",
        "curve-style": "round-taxi",
        "taxi-direction": "rightward",
        "taxi-radius": 10,
        "taxi-turn-min-distance": 4,
        "target-arrow-shape": "triangle",
        "arrow-scale": 0.8,
        ...line("edge"),
      },
    ],
    [
      'edge[kind="chain"]',
      { width: 2.5, "taxi-direction": "vertical", "taxi-turn": "100%", ...line("accent") },
    ],
    ...path("success", "good"),
    ...path("timeout", "late"),
    ...path("failure", "bad"),
    ['edge[kind="timeout"]', { "line-style": "dashed" }],
  ];
  return rules.map(([selector, style]) => ({ selector, style }));
}
