import { stageName } from "./charts.js";
import { count, el, empty, show, sum, text } from "./dom.js";

const node = (kind, name, figure, note) => el("div", { class: `node ${kind}` }, el("span", {}, text(name)), figure && el("strong", {}, figure), el("small", {}, note));
const flow = (...nodes) => el("div", { class: "flow" }, nodes.filter(Boolean).flatMap((n) => [el("span", { class: "arrow" }), n]).slice(1));

export function drawTopology(status) {
  const stages = status.stages ?? [];
  const of = (kind) => stages.filter((stage) => stage.kind === kind);
  const topic = (load) => load && node("", load.topic, `${count(sum(load.rates))}/s`, `${load.rates.length} partitions`);
  const stage = (s) => s && node(s.instances ? "stage" : "stage down", stageName(status, s.group), `${count(s.rate)}/s`,
    `lag ${count(s.lag)} · ${s.instances ? `${s.instances} up` : "stopped"}`);
  const appliers = of("apply").map((s) => flow(stage(s), node("", s.destination, undefined, "destination")));
  const output = of("sequence")[0]?.destination;
  if (output) appliers.unshift(node("", output, undefined, "destination"));
  show("topology",
    status.before && flow(topic(status.before), stage(of("rekey")[0]), topic(status.after), stage(of("sequence")[0]),
      el("div", { class: "column" }, appliers.length ? appliers : node("", "No applier has started", undefined, ""))),
    of("processor").map((s) => flow(node("", s.inputs.join(", "), undefined, "input"), stage(s))),
    stages.length === 0 && empty("No stage has started."));
}
