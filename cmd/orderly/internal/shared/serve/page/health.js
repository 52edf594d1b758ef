import { commandLine } from "./commands.js";
import { age, byId, clock, code, count, dim, duration, el, empty, pill, plural, server, show, stageName, sum, text } from "./dom.js";

const states = { well: "Well", unwell: "Not well", unknown: "Unknown" };

function headline(state, label, summary) {
  byId("verdict").dataset.state = state;
  show("headline", el("strong", { role: "status" }, label), " ", el("span", {}, text(summary)));
  document.title = [label, server.name, "Orderly"].filter(Boolean).join(" · ");
}

const cause = (f) => [pill(f.state, f.cause.replaceAll("_", " ")), " "];
const since = (f) => f.since && el("span", { class: "dim" }, ` since ${clock(f.since)} (`, age(f.since), ")");
const remedy = (f) => [
  f.detail && el("div", { class: "evidence", "data-key": "detail" }, code(f.detail)),
  f.advice && el("div", { "data-key": "advice" }, text(f.advice)),
  f.command && commandLine(f.command),
];

// The headline has the first finding's summary. The others open on request, so that the stages stay in sight.
const finding = (f, i) => el("li", { "data-key": `${f.cause} ${f.group}` }, i === 0
  ? el("div", { class: "remedy" }, el("div", {}, cause(f), since(f)), remedy(f))
  : el("details", {}, el("summary", {}, cause(f), text(f.summary), since(f)), el("div", { class: "remedy" }, remedy(f))));

export function drawVerdict(verdict, problem) {
  // Without current tables the rest of the page may hide a trouble.
  if (problem && verdict.state === "well") headline("unknown", "Not current", problem);
  else headline(verdict.state, states[verdict.state], verdict.findings[0]?.summary ?? verdict.summary);
  show("findings", verdict.findings.length > 0 && el("ul", {}, verdict.findings.map(finding)));
}

export function drawSilence(why, since) {
  headline("unknown", "Not current", `${why}${since ? ` What is below is from ${clock(since)}.` : ""}`);
  show("findings");
}

const figure = (value, label) => el("div", {}, el("strong", {}, value), el("small", {}, label));

function jobs({ locks, executions, acknowledged, released, rejected, attempts, error }) {
  const last = (attempts?.length ?? 0) - 1;
  return [
    dim(`${count(locks)} locked · ${plural(executions, "execution")}: ${count(acknowledged)} acknowledged, ${count(released)} released, ${count(rejected)} rejected`),
    sum(attempts ?? []) > 0 && dim("Attempts per job: ", attempts.flatMap((n, i) => (n > 0 ? `${count(n)} took ${i + 1}${i === last ? " or more" : ""}` : [])).join(", ")),
    error && el("div", { class: "evidence" }, code(error)),
  ];
}

function part(p, rate) {
  const waiting = Object.entries(p.waiting).filter(([, n]) => n > 0).map(([what, n]) => `${count(n)} ${what}`);
  const unit = p.jobs ? "job" : "event";
  return el("article", { class: "part", "data-key": p.group, "data-state": p.state },
    el("h3", {}, el("span", {}, p.jobs ? ["workers ", code(p.jobs.share_group)] : stageName(p.group)), pill(p.state, text(p.activity).replaceAll("_", " "))),
    el("div", { class: "figures" },
      figure(p.lag ? `${p.lag.estimated ? "≈" : ""}${count(p.lag.events)}` : "?", `${unit}s behind`),
      figure(p.lag ? duration(p.lag.seconds) : "?", `oldest ${unit}`),
      figure(count(p.instances), p.instances === 1 ? "instance" : "instances")),
    waiting.length > 0 && el("div", { class: "waiting", "data-key": "waiting" }, waiting.join(" · ")),
    p.jobs && jobs(p.jobs),
    el("div", { class: "dim route", "data-key": "route" }, code((p.inputs ?? []).join(", ")), p.destination && [" → ", code(p.destination)],
      rate > 0 && el("span", { title: "Offsets per second, transaction markers included" }, ` · ${count(rate)}/s`)));
}

export function drawParts({ parts }, { stages }) {
  show("parts", parts.length === 0 ? empty("No stage is known.") : parts.map((p) => part(p, stages.find((s) => s.group === p.group)?.rate)));
}
