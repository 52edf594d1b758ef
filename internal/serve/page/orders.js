import { age, byId, code, count, el, empty, encode, pill, show, table, text } from "./dom.js";

const place = (at) => code(`${at.topic}/${at.partition}/${at.offset}`);

function missing(order, limit) {
  const gaps = order.missing.slice(0, limit).map((gap) => (gap.from === gap.to ? gap.from : `${gap.from}–${gap.to}`));
  return gaps.join(", ") + (order.missing.length > limit || order.held_count > order.held.length ? ", …" : "");
}

function explain(order) {
  const row = (label, ...content) => [el("dt", {}, label), el("dd", {}, ...content)];
  const held = order.held_events?.slice(0, 10) ?? [];
  return el("dl", {},
    row("Order", code(order.order_id), order.tenant_id !== "" && [" of ", code(order.tenant_id)]),
    row("Status", pill(order.status), order.stuck_since && ["for ", age(order.stuck_since)]),
    row("Version", order.origin ? [`${order.version}, released `, age(order.released_at), " ago, from ", place(order.origin)] : "none released"),
    order.missing && row("Missing", missing(order, 10)),
    held.length > 0 && row("Held", held.map((event) => el("div", {}, `${event.version} for `, age(event.since), ", from ", place(event.origin))),
      order.held_count > held.length && `and ${count(order.held_count - held.length)} more`),
    order.blocked?.flatMap((block) => row("Blocked", `in ${block.stage} for `, age(block.since), `, with ${count(block.waiting)} queued: ${block.reason} `,
      block.message && code(block.message), block.quarantine_id && el("div", {}, code(`orderly quarantine show ${block.quarantine_id}`)))),
    row("Appliers", Object.entries(order.appliers).map(([id, state]) => pill(state, `${id}: ${state}`))));
}

export function drawAnswer({ orders, freshness }) {
  byId("answer").hidden = false;
  const note = `${freshness.age_seconds.toFixed(1)} s old · ${count(freshness.source_unread)} source records unread · ${count(freshness.unsequenced)} not yet sequenced`;
  show("answer", el("h2", {}, "Order lookup", el("small", {}, note)), orders.length ? orders.map(explain) : empty("No such order has been sequenced."));
}

export function drawStuck({ orders }) {
  show("stuck", orders.length === 0 ? empty("No order is held or parked.") : table(["Order", "Tenant", "Status", "Waited", "Why"], orders.map((order) => [
    el("a", { href: `#id=${encode(order.order_id)}&tenant=${encode(order.tenant_id)}` }, code(order.order_id)),
    code(order.tenant_id), pill(order.status), age(order.stuck_since),
    order.blocked ? `${order.blocked[0].reason} in ${order.blocked[0].stage}` : order.missing && `missing ${missing(order, 3)}`,
  ])));
}

export function drawQuarantine({ open, latest, problem }) {
  show("quarantine-note", problem ?? `${count(open)} open`);
  show("quarantine", open === 0 ? empty("Nothing is in quarantine.") : table(["Reason and id", "Age", "Cause and record"], latest.slice(0, 25).map((entry) => [
    [pill("parked", entry.reason), el("div", { class: "dim" }, entry.id)], age(entry.at),
    [el("div", {}, text(entry.message)), el("div", { class: "dim" }, code(entry.preview))],
  ])));
}
