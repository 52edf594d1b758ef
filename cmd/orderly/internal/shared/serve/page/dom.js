// Every node is built here, from strings that become text and never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== undefined && child !== false));
  return node;
}

export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);

// show leaves unchanged content alone, so that a selection outlives a poll.
export function show(id, ...children) {
  const target = byId(id);
  const next = fill(target.cloneNode(), {}, children);
  if (!target.isEqualNode(next)) target.replaceChildren(...next.childNodes);
}

export const empty = (why) => el("p", { class: "empty" }, why);
export const pill = (kind, label = kind) => el("span", { class: `pill ${kind}` }, label);
export const table = (heads, rows) =>
  el("table", {}, el("tr", {}, heads.map((head) => el("th", {}, head))), rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell)))));

const hex = (c) => c.charCodeAt(0).toString(16).padStart(2, "0");

// text shows the API's text or bytes, with escapes for what would be invisible or would reorder the line.
export function text(value) {
  if (typeof value !== "string") return atob(value.base64).replace(/[^ -~]/g, (c) => `\\x${hex(c)}`);
  return value.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

export const code = (value) => el("code", {}, text(value));

// encode puts the API's text or bytes into a URL, byte for byte.
export const encode = (value) => (typeof value === "string" ? encodeURIComponent(value) : atob(value.base64).replace(/[^]/g, (c) => `%${hex(c)}`));

export const count = (n) => Math.round(n).toLocaleString("en");
export const short = (n) => n.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const percent = (share) => `${(share * 100).toFixed(1)}%`;
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

export function age(at) {
  const seconds = Math.max((Date.now() - Date.parse(at)) / 1000, 0);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return el("time", { datetime: at, title: at }, `${Math.floor(seconds / size)} ${unit}`);
}
