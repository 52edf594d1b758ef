// Every node is built here, from strings that become text and never markup.

const absent = (value) => value === undefined || value === null || value === false;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (!absent(value)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => !absent(child) && child !== ""));
  return node;
}

export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);

// A node is reused only for one of the same name and data-key. So a focused button never becomes another.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patch(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  // Whether details are open is the user's choice.
  for (const name of node.getAttributeNames()) if (name !== "open" && !wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, [...wanted.childNodes]);
}

function patchChildren(parent, wanted) {
  const unused = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((child) => unused.get(identity(child))?.shift() ?? child);
  for (const node of [...unused.values()].flat()) node.remove();
  nodes.forEach((node, i) => {
    if (node !== wanted[i]) patch(node, wanted[i]);
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
}

// show changes only what differs, so that the focus and a selection outlive a poll.
export function show(id, ...children) {
  const target = byId(id), focused = document.activeElement;
  const inside = target.contains(focused);
  patchChildren(target, [...fill(document.createDocumentFragment(), {}, children).childNodes]);
  if (inside && document.activeElement !== focused) (focused.isConnected ? focused : target).focus({ preventScroll: true });
}

const actions = new Map();

// onAction handles the buttons that have a name. They carry their argument as data, since their nodes are reused.
export const onAction = (name, handle) => actions.set(name, handle);

export function button(label, name, argument, attributes = {}) {
  const encoded = JSON.stringify(argument);
  return el("button", { type: "button", "data-key": `${name} ${encoded}`, "data-action": name, "data-argument": encoded, ...attributes }, label);
}

addEventListener("click", (event) => {
  const pressed = event.target.closest?.("button[data-action]");
  if (pressed && pressed.ariaDisabled !== "true") actions.get(pressed.dataset.action)(JSON.parse(pressed.dataset.argument), pressed);
});

export const empty = (why) => el("p", { class: "empty" }, why);
export const dim = (...content) => el("div", { class: "dim" }, content);
export const warning = (why) => why && el("p", { class: "warning", "data-key": "warning" }, text(why));
export const pill = (kind, label = kind.replaceAll("_", " ")) => el("span", { class: `pill ${kind}` }, label);
export const link = (href, ...content) => el("a", { href, "data-key": href }, content);
export const field = (label, ...content) => el("div", { "data-key": label }, el("dt", {}, label), el("dd", {}, content));

// table takes rows as [key, ...cells]. A narrow screen shows each cell under its column's name.
export const table = (heads, rows) => el("table", {},
  el("thead", {}, el("tr", {}, heads.map((head) => el("th", { scope: "col" }, head)))),
  el("tbody", {}, rows.map(([key, ...cells]) => el("tr", { "data-key": key }, cells.map((cell, i) => el("td", { "data-label": heads[i] }, cell))))));

export const hex = (c) => c.charCodeAt(0).toString(16).padStart(2, "0");

// text shows the API's text or bytes, with escapes for what would be invisible or would reorder the line.
export function text(value) {
  if (typeof value !== "string") return atob(value.base64).replace(/[^ -~]/g, (c) => `\\x${hex(c)}`);
  return value.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

export const code = (value) => el("code", {}, text(value));

// encode puts the API's text or bytes into a URL, byte for byte.
export const encode = (value) => (typeof value === "string" ? encodeURIComponent(value) : atob(value.base64).replace(/[^]/g, (c) => `%${hex(c)}`));

export const orderQuery = (order) => `id=${encode(order.order_id)}&tenant=${encode(order.tenant_id)}`;
export const orderLink = (order) => link(`#${orderQuery(order)}`, code(order.order_id));
export const entryLink = (id, label = code(id)) => link(`#entry=${encode(id)}`, label);

export const count = (n) => Math.round(n).toLocaleString("en");
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
export const short = (n) => n.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const percent = (share) => `${(share * 100).toFixed(1)}%`;
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

// server is what the last status said. ahead is how far its clock is ahead of the browser's.
export const server = { name: "", brokers: "", repairs: false, ahead: 0 };

export const age = (at) => el("time", { datetime: at, title: at }, duration(Math.max((Date.now() + server.ahead - Date.parse(at)) / 1000, 0)));
export const clock = (at) => new Date(at).toLocaleTimeString("en-GB");
export const stageName = (group) => text(group.startsWith(`${server.name}.`) ? group.slice(server.name.length + 1) : group);
