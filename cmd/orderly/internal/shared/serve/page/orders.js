import { age, byId, code, count, el, empty, encode, pill, show, table, text } from "./dom.js";

const place = (at) => code(`${at.topic}/${at.partition}/${at.offset}`);

function missing(order, limit) {
  const gaps = order.missing.slice(0, limit).map((gap) => (gap.from === gap.to ? gap.from : `${gap.from}–${gap.to}`));
  return gaps.join(", ") + (order.missing.length > limit || order.held_count > order.held.length ? ", …" : "");
}

const meanings = {
  before_start: "This version was never sent to it: it began later, or was moved past it.",
  left_out: "Its --types leave this version out.",
  unknown: "Nothing proves that it got this version.",
};

function blocked(block) {
  const cause = [block.reason === "deferred" ? "deferred by the tenant's quota " : `${block.reason} `, block.message && code(block.message)];
  if (!block.partition_wide) return [`in ${block.stage} for `, age(block.since), `, with ${count(block.waiting)} queued: `, ...cause, block.quarantine_id && advice(block.quarantine_id)];
  return [`in ${block.stage} for `, age(block.since), ": ", ...cause, el("div", { class: "dim" }, "The whole partition waits. Last reported ", age(block.reported_at), " ago.")];
}

const advice = (id) => el("div", {}, code(`orderly quarantine show ${id}`));

function reasons(order) {
  const all = [...order.blocked ?? [], ...order.quarantined ?? []].map((wait) => `${wait.reason} in ${wait.stage}`);
  return [...new Set(all), ...order.missing ? [`missing ${missing(order, 3)}`] : []].join("; ");
}

const processor = ([group, { state, row, timers = [] }]) => el("div", {}, pill(state, `${group}: ${state}`), meanings[state], row !== undefined && code(row),
  timers.map((timer) => el("div", { class: "dim" }, "timer ", code(timer.name), ` at ${timer.at}`)));

function explain(order, late) {
  const entries = order.quarantined?.slice(0, 10) ?? [];
  const row = (label, ...content) => [el("dt", {}, label), el("dd", {}, ...content)];
  const held = order.held_events?.slice(0, 10) ?? [];
  return el("dl", {},
    row("Order", code(order.order_id), order.tenant_id !== "" && [" of ", code(order.tenant_id)]),
    row("Status", pill(order.status), order.stuck_since && ["for ", age(order.stuck_since)]),
    row("Version", order.origin ? [`${order.version}, released `, age(order.released_at), " ago, from ", place(order.origin)] : "none released"),
    order.missing && row("Missing", missing(order, 10)),
    held.length > 0 && row("Held", held.map((event) => el("div", {}, `${event.version} for `, age(event.since), ", from ", place(event.origin))),
      order.held_count > held.length && `and ${count(order.held_count - held.length)} more`),
    order.blocked?.flatMap((block) => row("Blocked", ...blocked(block))),
    entries.filter((entry) => !order.blocked?.some((block) => block.quarantine_id === entry.id)).flatMap((entry) => row("Quarantined",
      `${entry.version === null ? "an event" : `version ${entry.version}`} in ${entry.stage} for `, age(entry.since), `: ${entry.reason} `, code(entry.message), advice(entry.id))),
    order.quarantined_count > entries.length && row("Quarantined", `${count(order.quarantined_count - entries.length)} more`),
    row("Appliers", Object.entries(order.appliers).map(([id, state]) => el("div", {}, pill(state, `${id}: ${state}`),
      meanings[state] ?? (late.includes(id) && "It did not get all of the pipeline's past, so it may lack earlier versions.")))),
    order.processors && row("Processors", Object.entries(order.processors).map(processor)));
}

export function drawAnswer({ orders, freshness, late_appliers: late = [] }) {
  byId("answer").hidden = false;
  const note = `${freshness.age_seconds.toFixed(1)} s old · ${count(freshness.source_unread)} source records unread · ${count(freshness.unsequenced)} not yet sequenced`;
  show("answer", el("h2", {}, "Order lookup", el("small", {}, note)), orders.length ? orders.map((order) => explain(order, late)) : empty("No such order has been sequenced."));
}

export function drawStuck({ orders, late_appliers: late = [] }) {
  show("stuck", late.map((id) => empty(`Some events were never sent to applier ${id}, which began after them or was moved past them.`)), orders.length === 0 ? empty("No order is parked, held, quarantined or deferred.") : table(["Order", "Tenant", "Status", "Waited", "Why"], orders.map((order) => [
    el("a", { href: `#id=${encode(order.order_id)}&tenant=${encode(order.tenant_id)}` }, code(order.order_id)),
    code(order.tenant_id), pill(order.status), age(order.stuck_since),
    reasons(order),
  ])));
}

export function drawQuarantine({ open, latest, problem }) {
  show("quarantine-note", problem ?? `${count(open)} open`);
  show("quarantine", open === 0 ? empty("Nothing is in quarantine.") : table(["Reason and id", "Age", "Cause and record"], latest.slice(0, 25).map((entry) => [
    [pill("parked", entry.reason), el("div", { class: "dim" }, entry.id)], age(entry.at),
    [el("div", {}, text(entry.message)), el("div", { class: "dim" }, code(entry.preview))],
  ])));
}
