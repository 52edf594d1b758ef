import { byId, code, count, el, empty, percent, short, show, sum, svg } from "./dom.js";

const left = 44, top = 8, bottom = 20;

// frame returns a chart's scale and grid, for values up to highest.
function frame(id, height, highest) {
  const width = byId(id).clientWidth;
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(highest, 4) / 4));
  const step = magnitude * [1, 2, 3, 4, 5, 10].find((n) => 4 * n * magnitude >= highest);
  const y = (value) => height - bottom - (value / (4 * step)) * (height - top - bottom);
  const grid = [0, 1, 2, 3, 4].flatMap((n) => [
    svg("line", { x1: left, x2: width, y1: y(n * step), y2: y(n * step) }),
    svg("text", { x: left - 8, y: y(n * step) + 4, "text-anchor": "end" }, short(n * step)),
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
    show(`${id}-note`, total > 0 && `${busy ? "per second" : "idle, so all so far"} · the busiest of ${bars.length} partitions has ${percent(Math.max(...bars) / total)}`);
    if (!load) {
      show(id, empty("No rekey has started."));
      continue;
    }
    const { width, y, label, draw } = frame(id, 170, highest);
    const pitch = width / bars.length, every = Math.ceil(22 / pitch);
    draw(`Load of each partition of ${load.topic}`,
      bars.map((value, p) => svg("rect", {
        class: value > (2 * total) / bars.length ? "hot" : colour, rx: 2,
        x: left + (p + 0.14) * pitch, width: 0.72 * pitch, y: y(value), height: y(0) - y(value),
      }, svg("title", {}, `Partition ${p}: ${count(value)}`))),
      bars.map((_, p) => p % every === 0 && label(left + (p + 0.5) * pitch, "middle", p)));
  }
}

export const stageName = (status, group) => (group.startsWith(`${status.name}.`) ? group.slice(status.name.length + 1) : group);

export function drawLag(status) {
  const history = status.history ?? [], stages = status.stages ?? [];
  show("legend", stages.map((stage, i) => el("span", { class: `c${i % 5}` }, `${stageName(status, stage.group)} ${count(stage.lag)}`)));
  if (history.length < 2) return show("lag", empty("Measuring…"));
  const first = Date.parse(history[0].at), span = Date.parse(history.at(-1).at) - first;
  const { width, y, label, draw } = frame("lag", 180, Math.max(0, ...history.flatMap((point) => Object.values(point.lag))));
  const line = (group) => history.filter((point) => group in point.lag)
    .map((point) => `${left + ((Date.parse(point.at) - first) / span) * width},${y(point.lag[group])}`).join(" ");
  draw("Lag of each stage over time",
    stages.map((stage, i) => svg("polyline", { class: `c${i % 5}`, points: line(stage.group) })),
    ["start", "middle", "end"].map((anchor, i) => label(left + (i * width) / 2, anchor, new Date(first + (i * span) / 2).toLocaleTimeString("en-GB"))));
}

export function drawTenants({ tenants }) {
  show("tenants-note", tenants.problem ?? (tenants.sampled > 0 && `a sample of ${count(tenants.sampled)} records`));
  show("tenants", tenants.top?.map(({ tenant_id, share }) => {
    const bar = el("i", { class: share > 0.25 ? "hot" : "c0" });
    bar.style.width = percent(share / tenants.top[0].share);
    return el("div", { class: "share" }, code(tenant_id || "(none)"), bar, el("span", {}, percent(share)));
  }) ?? empty("No tenants seen yet."));
}
