import { ask, poll } from "./api.js";
import { age, button, byId, code, count, dim, el, empty, entryLink, onAction, orderLink, pill, plural, show, stageName, table, text, warning } from "./dom.js";
import { missing } from "./order.js";

const pageSize = 10;

// list keeps one page of a list current. draw returns its rows, their number, and the total in words.
function list(id, pathOf, draw) {
  const form = byId(`${id}-filter`);
  let cursors = [], next, typing;
  const reload = poll(async (signal) => {
    try {
      const filter = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
      const answer = await ask(`${pathOf(filter)}&limit=${pageSize}&after=${cursors.at(-1) ?? ""}`, { signal });
      const { rows, shown, total } = draw(answer, filter);
      if (shown === 0 && !answer.next && cursors.length > 0) return turn(-1); // its rows have been repaired
      next = answer.next;
      show(id, rows, (next || cursors.length > 0) && el("nav", { "aria-label": `Pages of ${id}` },
        button("Previous", id, -1, { "aria-disabled": String(cursors.length === 0) }),
        el("span", { class: "dim" }, `Page ${cursors.length + 1} · ${total} in all`),
        button("Next", id, 1, { "aria-disabled": String(!next) })));
    } catch (error) {
      if (signal.aborted) return;
      show(`${id}-note`);
      show(id, empty(text(error.message)));
    }
  }, 3000);
  function turn(pages) {
    cursors = pages > 0 ? [...cursors, next] : cursors.slice(0, -1);
    next = undefined;
    reload();
  }
  onAction(id, (pages) => (pages < 0 || next) && turn(pages));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      cursors = [];
      reload();
    }, 200);
  });
}

function reasons(order) {
  const all = [...order.blocked ?? [], ...order.quarantined ?? []].map((wait) => `${text(wait.reason)} in ${stageName(wait.stage)}`);
  return [...new Set(all), ...order.missing ? [`missing ${missing(order, 3)}`] : []].join("; ");
}

// A row with no order id is the queue of a whole tenant.
function wholeTenant(order) {
  const id = order.blocked?.find((block) => block.quarantine_id)?.quarantine_id;
  return id ? entryLink(id, "whole tenant") : "whole tenant";
}

function drawOrders({ orders, total, more, late_appliers: late = [] }, { view, prefix, tenant }) {
  const all = view === "stuck=false", counted = `${more ? "over " : ""}${count(total)}`;
  show("orders-note", all ? `${counted}, by id` : `${counted} stuck, longest wait first`);
  const none = prefix || tenant || view.includes("status") ? "No order matches." : all ? "No order has been sequenced." : "No order is stuck.";
  return { shown: orders.length, total: counted, rows: [
    late.map((id) => warning(`Some events were never sent to applier ${id}, which began after them or was moved past them.`)),
    orders.length === 0 ? empty(none) : table(["Order", "Tenant", "Status", "Waited", "Why"], orders.map((order) => [
      JSON.stringify([order.order_id, order.tenant_id, order.partition]),
      order.order_id === "" ? wholeTenant(order) : orderLink(order), code(order.tenant_id), pill(order.status),
      order.stuck_since && age(order.stuck_since), reasons(order),
    ])),
  ] };
}

// options keeps the chosen value among them, so that a filter never widens by itself.
function options(id, any, counts, label) {
  const values = new Set([...Object.keys(counts), byId(id).value]);
  values.delete("");
  show(id, el("option", { value: "" }, any), [...values].sort().map((value) => el("option", { value, "data-key": value }, label(value))));
}

function preview(entry) {
  const shown = typeof entry.preview === "string" ? new TextEncoder().encode(entry.preview).length : atob(entry.preview.base64).length;
  return el("div", { class: "dim preview" }, code(entry.preview), shown < entry.bytes && ` … (${plural(entry.bytes, "byte")})`);
}

function drawQuarantine({ open, total, latest, reasons, stages, problem }, { status, ...narrowed }) {
  const filtered = status !== "open" || Object.values(narrowed).some(Boolean);
  show("quarantine-note", `${filtered ? `${count(total)} match · ` : ""}${count(open)} open, newest first`);
  options("reasons", "Any reason", reasons, text);
  options("stages", "Any stage", stages, stageName);
  const row = (entry) => [
    entry.id || entry.at,
    [entry.id ? entryLink(entry.id, text(entry.reason || "note")) : text(entry.reason), dim(stageName(entry.stage), entry.status !== "open" && ` · ${entry.status}`)],
    entry.order_id !== "" && [orderLink(entry), dim(code(entry.tenant_id))], age(entry.at),
    [el("div", { class: "cause" }, text(entry.message)), entry.status !== "note" && preview(entry)],
  ];
  return { shown: latest.length, total: count(total), rows: [
    warning(problem),
    latest.length > 0 ? table(["Entry", "Order", "Age", "Cause"], latest.map(row)) : !problem && empty(filtered ? "No entry matches." : "Nothing is in quarantine."),
  ] };
}

export function startLists() {
  list("orders", ({ view, ...rest }) => `orders?total&${view}&${new URLSearchParams(rest)}`, drawOrders);
  list("quarantine", (filter) => `quarantine?${new URLSearchParams(filter)}`, drawQuarantine);
}
