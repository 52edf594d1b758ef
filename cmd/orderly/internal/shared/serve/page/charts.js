import { age, byId, clock, code, count, el, empty, encode, percent, plural, short, show, stageName, sum, svg, text } from "./dom.js";

const left = 48, top = 8, bottom = 20;

// frame returns a chart's scale and grid, for values up to highest.
function frame(id, height, highest, format = short) {
  const width = Math.max(byId(id).clientWidth, 2 * left);
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(highest, 4) / 4));
  const step = magnitude * [1, 2, 3, 4, 5, 10].find((n) => 4 * n * magnitude >= highest);
  const y = (value) => height - bottom - (value / (4 * step)) * (height - top - bottom);
  const grid = [0, 1, 2, 3, 4].flatMap((n) => [
    svg("line", { x1: left, x2: width, y1: y(n * step), y2: y(n * step) }),
    svg("text", { x: left - 8, y: y(n * step) + 4, "text-anchor": "end" }, format(n * step)),
  ]);
  const label = (x, anchor, words) => svg("text", { x, y: height - 4, "text-anchor": anchor }, words);
  return { width: width - left, y, label, draw: (name, ...marks) => show(id, svg("svg", { width, height, role: "img", "aria-label": name }, grid, ...marks)) };
}

// drawLoad gives both topics one scale, so that their bars compare. An idle pipeline shows totals.
export function drawLoad({ before, after }) {
  const busy = [before, after].some((load) => load && sum(load.rates) > 0);
  const values = (load) => (load ? (busy ? load.rates : load.totals) : []);
  const highest = Math.max(0, ...values(before), ...values(after));
  for (const [id, load, colour] of [["before", before, "c0"], ["after", after, "c1"]]) {
    const bars = values(load), total = sum(bars);
    const hot = (busy ? load?.hot : load?.hot_in_all) ?? [];
    show(`${id}-note`, total > 0 && [busy ? "offsets per second · " : "idle, so all so far · ", hot.length === 0 ? "none is hot"
      : el("b", { class: "hot" }, `hot: ${hot.slice(0, 5).join(", ")}${hot.length > 5 ? ", …" : ""} (${percent(sum(hot.map((p) => bars[p])) / total)})`)]);
    if (!load) {
      show(id, empty(id === "before" ? "No stage has read the source." : "No rekey has started."));
      continue;
    }
    const { width, y, label, draw } = frame(id, 160, highest);
    const pitch = width / bars.length, every = Math.ceil(24 / pitch);
    draw(`Load of each partition of ${load.topic}`,
      bars.map((value, p) => svg("rect", {
        class: hot.includes(p) ? "hot" : colour, rx: 2,
        x: left + (p + 0.14) * pitch, width: 0.72 * pitch, y: y(value), height: y(0) - y(value),
      }, svg("title", {}, `Partition ${p}: ${count(value)}`))),
      bars.map((_, p) => p % every === 0 && label(left + (p + 0.5) * pitch, "middle", p)));
  }
}

function drawLines(id, name, history, groups, valuesOf, format) {
  if (history.length < 2) return show(id, empty("Measuring…"));
  const first = Date.parse(history[0].at), span = Date.parse(history.at(-1).at) - first;
  const { width, y, label, draw } = frame(id, 160, Math.max(0, ...history.map((point) => Math.max(...Object.values(valuesOf(point))))), format);
  const line = (group) => history.filter((point) => group in valuesOf(point))
    .map((point) => `${(left + ((Date.parse(point.at) - first) / span) * width).toFixed(1)},${y(valuesOf(point)[group]).toFixed(1)}`).join(" ");
  draw(name,
    groups.map((group, i) => svg("polyline", { class: `c${i % 6}`, points: line(group) })),
    ["start", "middle", "end"].map((anchor, i) => label(left + (i * width) / 2, anchor, clock(first + (i * span) / 2))));
}

export function drawLag({ history, stages }) {
  const groups = stages.map((stage) => stage.group);
  show("legend", groups.map((group, i) => el("span", { class: `c${i % 6}` }, stageName(group))));
  drawLines("lag", "Lag of each stage in events, over time", history, groups, (point) => point.lag, short);
  drawLines("delay", "Lag of each stage in seconds, over time", history, groups, (point) => point.seconds, (n) => `${short(n)} s`);
}

export function drawTenants({ tenants }) {
  show("tenants-note", tenants.problem ? text(tenants.problem) : tenants.sampled > 0 && ["a sample of ", plural(tenants.sampled, "record"), ", ", age(tenants.at), " ago"]);
  show("tenants", tenants.top?.map(({ tenant_id, share, hot }) => el("div", { class: "share", "data-key": encode(tenant_id) },
    code(tenant_id || "(none)"),
    svg("svg", { width: "100%", height: 9, "aria-hidden": true }, svg("rect", { class: hot ? "hot" : "c0", rx: 4, height: 9, width: percent(Math.max(share / tenants.top[0].share, 0.02)) })),
    el("span", {}, hot && el("b", { class: "hot" }, "hot "), percent(share)))) ?? empty("No tenants seen yet."));
}
