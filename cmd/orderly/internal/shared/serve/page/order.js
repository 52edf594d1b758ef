import { command } from "./commands.js";
import { age, button, clock, code, count, dim, el, empty, entryLink, field, link, orderQuery, pill, plural, stageName, table, text, warning } from "./dom.js";
import { repairButton } from "./repair.js";

const placeText = (at) => `${at.topic}/${at.partition}/${at.offset}`;
const place = (at) => code(placeText(at));

export function missing(order, limit) {
  const gaps = order.missing.slice(0, limit).map((gap) => (gap.from === gap.to ? gap.from : `${gap.from}–${gap.to}`));
  return gaps.join(", ") + (order.missing.length > limit || order.held_count > order.held.length ? ", …" : "");
}

const meanings = {
  before_start: "This version was never sent to it: it began later, or was moved past it.",
  left_out: "Its --types leave this version out.",
  unknown: "Nothing proves that it got this version.",
};

// waits says what ends a wait that needs no repair.
const waits = {
  failing: "The whole partition waits. It goes on by itself once the stage can deliver again.",
  retrying: "The stage tries again by itself. Fix the cause that the message gives.",
  deferred: "The tenant is over its quota. Its events go on as the quota allows; `orderly admit` changes that.",
  resuming: "Its queue is being worked off.",
  replaying: "Its queue is being worked off.",
};

export const todo = (key, ...content) => el("div", { class: "todo", "data-key": key }, content);

function blocked(order, block) {
  const { order_id, tenant_id } = order, id = block.quarantine_id;
  return todo(`${block.stage} ${block.reason}`,
    el("div", {}, el("b", {}, `${id ? "Parked" : "Waits"} in ${stageName(block.stage)}`), " for ", age(block.since), `, with ${count(block.waiting)} queued: ${text(block.reason)}`,
      block.retry_at && `, next attempt at ${clock(block.retry_at)}`, block.reported_at && [", last reported ", age(block.reported_at), " ago"]),
    block.message && el("div", { class: "evidence" }, code(block.message)),
    !id ? el("div", {}, waits[block.reason] ?? "The stage has postponed its events on purpose, and goes on by itself.") : [
      el("div", {}, `Fix the cause, and then resume the ${block.tenant_wide ? "tenant" : "order"}. To correct or discard the event, open `, entryLink(id, "its entry"), "."),
      el("div", { class: "actions" }, repairButton("Resume…", { action: "resume", order_id, tenant_id }), command("resume", order_id, { tenant: tenant_id })),
    ]);
}

function gap(order) {
  const { order_id, tenant_id } = order, to = String(order.held[0]), held = order.held_events.slice(0, 10);
  return todo("gap",
    el("div", {}, el("b", {}, `Missing version ${missing(order, 10)}.`), ` ${plural(order.held_count, "event waits", "events wait")}:`),
    held.map((event) => el("div", { "data-key": event.version },
      link(`#${orderQuery(order)}&held=${event.version}`, `version ${event.version}`), " for ", age(event.since), ", from ", place(event.origin))),
    order.held_count > held.length && dim(`and ${count(order.held_count - held.length)} more`),
    el("div", { "data-key": "advice" }, "Look for what is missing in the quarantine, or have its producer send it. If it will never come, skip the gap."),
    el("div", { class: "actions", "data-key": "actions" }, repairButton("Skip the gap…", { action: "skip", order_id, tenant_id, to }), command("skip", order_id, { tenant: tenant_id, to })));
}

const quarantined = (entry) => todo(entry.id,
  el("div", {}, el("b", {}, `Quarantined in ${stageName(entry.stage)}`), " for ", age(entry.since), `: ${entry.version === null ? "an event" : `version ${entry.version}`}, ${text(entry.reason)}`),
  el("div", { class: "evidence" }, code(entry.message)), entryLink(entry.id, "See the record, and what to do"));

const processor = ([group, { state, row, timers = [] }]) => el("div", {}, pill(state, `${stageName(group)}: ${state}`), " ", meanings[state], " ", row !== undefined && code(row),
  timers.map((timer) => dim("timer ", code(timer.name), ` at ${timer.at}`)));

// rowsOf joins an order's events with its entries in the quarantine, by their source record.
function rowsOf({ events, entries }) {
  const rows = new Map(events.map((event) => [placeText(event.origin), { ...event, at: event.origin.timestamp, origin: placeText(event.origin), entries: [] }]));
  for (const entry of entries.toReversed()) {
    const key = entry.origin || entry.id;
    if (!rows.has(key)) rows.set(key, { version: entry.version, at: entry.at, origin: entry.origin, steps: [], entries: [] });
    rows.get(key).entries.push(entry);
  }
  return [...rows].sort(([, a], [, b]) => Date.parse(a.at) - Date.parse(b.at));
}

function cell(row, stage) {
  const step = row.steps.find((s) => s.stage === stage), entries = row.entries.filter((entry) => entry.stage === stage);
  return [
    step && !(step.state === "read" && entries.length > 0) &&
      el("div", { title: step.record && placeText(step.record) }, pill(step.state), step.at && el("span", { class: "dim" }, ` ${clock(step.at)}`)),
    entries.map((entry) => (entry.status === "note" ? el("div", {}, text(entry.message))
      : el("div", {}, pill(entry.status === "open" ? "quarantined" : entry.status), " ", entryLink(entry.id, text(entry.reason))))),
  ];
}

function history(order, found) {
  if (!found) return dim("Reading the history…");
  if (found.error) return warning(found.error);
  const rows = rowsOf(found), rank = (stage) => ["sequence", "rekey"].indexOf(stageName(stage));
  const stages = [...new Set(rows.flatMap(([, row]) => [...row.steps, ...row.entries].map((step) => step.stage)))].sort((a, b) => rank(b) - rank(a) || a.localeCompare(b));
  return el("div", { class: "history", "data-key": "history" },
    rows.length === 0 ? empty("No record of this order was found.") : table(["Version", "Produced", ...stages.map(stageName)], rows.map(([key, row]) => [
      key, row.version ?? "–", [el("time", { datetime: row.at, title: row.at }, new Date(row.at).toLocaleString("sv")), dim(code(row.origin))], ...stages.map((stage) => cell(row, stage)),
    ])),
    dim(rows.some(([, row]) => row.steps.some((step) => step.state === "read")) &&
      "“read” means that the stage has committed past the event. It may have delivered it, set it aside or dropped a duplicate. ",
    found.cut && "Only the newest events are listed. ", found.trimmed && "Older records have been trimmed from Kafka. ",
    found.deeper && `Only ${count(found.depth)} offsets of each topic were searched. `,
    found.deeper && found.depth < 10_000_000 && button("Search further", "deeper", orderQuery(order))));
}

function explain(order, late, found) {
  const entries = order.quarantined?.slice(0, 10) ?? [], appliers = Object.entries(order.appliers ?? {});
  return el("article", { "data-key": `${orderQuery(order)} ${order.partition}` },
    el("dl", {},
      field("Order", code(order.order_id), order.tenant_id !== "" && [" of ", code(order.tenant_id)]),
      field("Status", pill(order.status), order.stuck_since && [" for ", age(order.stuck_since)]),
      field("Version", order.origin ? [`${order.version}, released `, age(order.released_at), " ago, from ", place(order.origin)] : "none released"),
      order.output && field("Output", pill(order.output), " ", meanings[order.output]),
      appliers.length > 0 && field("Appliers", appliers.map(([id, state]) => el("div", {}, pill(state, `${id}: ${state}`), " ",
        meanings[state] ?? (late.includes(id) && "It did not get all of the pipeline's past, so it may lack earlier versions.")))),
      order.processors && field("Processors", Object.entries(order.processors).map(processor))),
    order.blocked?.map((block) => blocked(order, block)),
    order.missing && gap(order),
    entries.filter((entry) => !order.blocked?.some((block) => block.quarantine_id === entry.id)).map(quarantined),
    order.quarantined_count > entries.length && dim(`${count(order.quarantined_count - entries.length)} more of its events are in the quarantine.`),
    el("h3", {}, "History"), history(order, found));
}

// drawAnswer takes the histories by the query of their order.
export function drawAnswer({ orders, freshness, late_appliers: late = [] }, histories) {
  const unread = freshness.source_unread + freshness.unsequenced;
  return [
    warning(freshness.problem && `This answer is ${Math.round(freshness.age_seconds)} s old: ${freshness.problem}`),
    orders.length ? orders.map((order) => explain(order, late, histories.get(orderQuery(order)))) : empty("No such order has been sequenced."),
    unread > 0 && el("div", { class: "dim", "data-key": "unread" }, `Up to ${plural(unread, "event")} of all orders had not reached the sequencer.`),
  ];
}
