import { command } from "./commands.js";
import { age, code, dim, el, field, orderLink, pill, stageName, text, warning } from "./dom.js";
import { todo } from "./order.js";
import { repairButton } from "./repair.js";

// indent lays JSON out by its tokens. Parsing it would round large numbers, and drop repeated names.
function indent(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") {
      depth++;
      return token + line();
    } else if (token === "}" || token === "]") {
      depth--;
      return line() + token;
    }
    return { ",": `,${line()}`, ":": ": " }[token] ?? token.trim();
  });
}

function laidOut(value) {
  try {
    JSON.parse(value);
    return indent(value);
  } catch {
    return value;
  }
}

const contentOf = (content) => (content === null ? "(null)" : content.text ?? { base64: content.base64 });

function block(label, value) {
  const lines = typeof value === "string" ? laidOut(value).split("\n").map(text).join("\n") : text(value);
  return el("pre", { tabindex: 0, role: "region", "aria-label": label }, lines || "(empty)");
}

const content = (label, raw, json, decoded) => field(label,
  json !== undefined && dim("Decoded by its schema"), block(label, json ?? contentOf(raw)), warning(decoded?.problem));

function advice(r) {
  return todo("advice", el("div", {}, el("b", {}, "What to do. "), r.advice),
    el("div", { class: "actions" },
      repairButton("Replay…", { action: "replay", ids: [r.id] }), repairButton("Discard…", { action: "discard", ids: [r.id] })),
    command("quarantine replay", r.id), command("quarantine replay", r.id, { payload: "corrected.json" }), command("quarantine discard", r.id));
}

// drawRecord shows a quarantined or held record, whole.
export function drawRecord(r) {
  const held = r.status === "held";
  return [
    el("dl", {},
      field("Status", pill(r.status === "open" ? "quarantined" : r.status), !held && [` by ${stageName(r.stage)}, `, age(r.at), " ago"]),
      !held && field("Cause", r.reason && [el("b", {}, text(r.reason)), " "], code(r.message)),
      r.order_id !== "" && field("Order", orderLink(r), r.tenant_id !== "" && [" of ", code(r.tenant_id)], r.version && `, version ${text(r.version)}`),
      r.origin && field("Source", code(r.origin))),
    held && todo("advice", el("b", {}, "What to do. "), "It goes on by itself when the versions before it come. Its order shows which are missing, and how to skip them."),
    r.advice && advice(r),
    r.status !== "note" && el("dl", { "data-key": "record" },
      content("Key", r.key, r.key_json, r.decoded_key),
      r.headers.length > 0 && field("Headers", r.headers.map((header) => el("div", {}, code(header.name), ": ", code(contentOf(header.value))))),
      content("Value", r.value, r.value_json, r.decoded_value)),
  ];
}
