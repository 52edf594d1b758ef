// The URL's fragment says what the details show: #id=ORDER&tenant=T, the same with &held=VERSION, or #entry=ID.
import { ask, poll } from "./api.js";
import { byId, el, empty, link, onAction, orderQuery, show, text } from "./dom.js";
import { drawAnswer } from "./order.js";
import { drawRecord } from "./record.js";

const firstDepth = 100_000;
// autoHistories is for an id that many tenants have, since each history reads from Kafka.
const autoHistories = 5;

// The values stay percent-encoded, so that a link keeps an id's bytes.
const asked = () => Object.fromEntries(location.hash.slice(1).split("&").map((pair) => pair.split(/=(.*)/s, 2)));
const trimmed = (value) => value.replace(/^(\+|%20|%09|%C2%A0)+|(\+|%20|%09|%C2%A0)+$/gi, "");

let histories = new Map(), shown, opener, reload;

function frame(title, ...content) {
  show("answer", el("h2", {}, title, link("#", "Close")), el("div", { "data-key": location.hash }, content));
}

// A history costs more than a lookup, so it is read when its order has changed, once more since the server follows the
// quarantine separately, and then every half minute. A deeper one is not read by the clock.
async function readHistory(order, signal) {
  const key = orderQuery(order), known = histories.get(key), depth = known?.depth ?? firstDepth;
  const state = JSON.stringify([order.status, order.version, order.held, order.appliers, order.processors, order.quarantined_count, order.blocked?.map((b) => b.waiting), depth]);
  const settled = known?.state === state;
  if (settled && known.settled && (depth > firstDepth || Date.now() - known.at < 30_000)) return;
  const found = await ask(`history?${key}&depth=${depth}`, { signal, seconds: 65 }).then((h) => ({ ...h, state }), (error) => ({ error: error.message }));
  if (!signal.aborted) histories.set(key, { ...found, depth, settled, at: Date.now() });
}

async function lookup(id, tenant, signal) {
  let answer = await ask(`order?id=${id}&tenant=${tenant}`, { signal });
  // An id may really end in a space, so the exact one comes first.
  if (answer.orders.length === 0 && trimmed(id) && (trimmed(id) !== id || trimmed(tenant) !== tenant)) {
    answer = await ask(`order?id=${trimmed(id)}&tenant=${trimmed(tenant)}`, { signal });
  }
  for (const order of answer.orders.slice(autoHistories)) histories.set(orderQuery(order), { error: "Give the tenant to see this history." });
  frame("Order", drawAnswer(answer, histories));
  await Promise.all(answer.orders.slice(0, autoHistories).map((order) => readHistory(order, signal)));
  if (!signal.aborted) frame("Order", drawAnswer(answer, histories));
}

async function load(signal) {
  const { id, tenant = "", held, entry } = asked();
  const title = entry ? "Quarantine entry" : held ? "Held event" : "Order", changed = shown !== location.hash;
  shown = location.hash;
  byId("answer").hidden = !id && !entry;
  if (changed) {
    histories = new Map();
    frame(title, empty("Looking it up…")); // the earlier answer must not pass for this one
  }
  try {
    if (entry) frame(title, drawRecord(await ask(`entry?id=${entry}`, { signal })));
    else if (id && held) frame(title, drawRecord(await ask(`held?id=${id}&tenant=${tenant}&version=${held}`, { signal })));
    else if (id) await lookup(id, tenant, signal);
  } catch (error) {
    if (!signal.aborted) frame(title, empty(text(error.message)));
  }
}

// open takes the keyboard to the details, and back to where it was when they close.
function open() {
  if (!byId("answer").contains(document.activeElement)) opener = document.activeElement;
  reload();
  if (byId("answer").hidden) return opener?.focus();
  byId("answer").focus({ preventScroll: true });
  byId("answer").scrollIntoView({ block: "start" });
}

export function startDetails() {
  reload = poll(load, 3000);
  addEventListener("hashchange", open);
  onAction("deeper", (key) => {
    histories.get(key).depth *= 10;
    histories.get(key).error = "Searching further…";
    reload();
  });
  const form = byId("lookup");
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const hash = `#${new URLSearchParams({ id: form.elements.order.value, tenant: form.elements.tenant.value })}`;
    if (hash === location.hash) open();
    else location.hash = hash;
  });
  addEventListener("keydown", (event) => {
    if (byId("repair").open || event.target.matches?.("input, select") || event.ctrlKey || event.metaKey) return;
    if (event.key === "Escape" && !byId("answer").hidden) location.hash = "";
    if (event.key === "/") {
      event.preventDefault();
      form.elements.order.focus();
      form.elements.order.select();
    }
  });
}
