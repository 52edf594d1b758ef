import { ask, refresh } from "./api.js";
import { button, byId, code, el, entryLink, onAction, pill, server, show, stageName, text, warning } from "./dom.js";

const verbs = { resume: "Resume", skip: "Skip", replay: "Replay", discard: "Discard" };
const final = (action) => action === "skip" || action === "discard";

export const repairButton = (label, request) => server.repairs && button(label, "repair", request, { class: final(request.action) ? "danger" : "primary" });

const dialog = byId("repair"), send = byId("repair-send");
// confirmed is the request that the server's check has returned, and waiting the call that the dialog is about.
let confirmed, waiting;

const result = (r) => el("p", {}, pill(r.outcome), ` in ${stageName(r.stage)}`, r.detail && [": ", code(r.detail)], r.entry && [" ", entryLink(r.entry, "Open that entry")]);
const results = (all) => (all.length > 0 ? all.map(result) : el("p", {}, "There is nothing to do any more."));

function draw(closeLabel, ...content) {
  show("repair-body", content);
  show("repair-close", closeLabel);
  if (!confirmed) byId("repair-close").focus();
  send.hidden = !confirmed;
}

async function call(body, answered, failed) {
  const mine = waiting = ask("repair", { body, seconds: 110 });
  const [answer, error] = await mine.then((a) => [a], (e) => [undefined, e]);
  if (body.send) refresh();
  if (mine !== waiting) return;
  if (error) draw("Close", warning(failed(error)));
  else answered(answer);
}

onAction("repair", (request) => {
  confirmed = undefined;
  show("repair-title", `${verbs[request.action]} in pipeline ${server.name}`);
  show("repair-send", verbs[request.action]);
  send.className = final(request.action) ? "danger" : "primary";
  dialog.showModal();
  draw("Cancel", el("p", {}, "Checking…"));
  call(request, (answer) => {
    confirmed = answer.confirm;
    if (confirmed) draw("Cancel", answer.effects.map((effect) => el("p", {}, text(effect))));
    else draw("Close", results(answer.results), el("p", {}, "Nothing was sent."));
  }, (error) => `${error.message} Nothing was sent.`);
});

send.addEventListener("click", () => {
  const request = confirmed;
  confirmed = undefined;
  draw("Close", el("p", {}, "Sending, and waiting for the outcome…"));
  call(request, (answer) => draw("Close", results(answer.results)),
    (error) => (error.status ? error.message : `${error.message} The repair may have been sent, and sending it again is safe.`));
});

byId("repair-close").addEventListener("click", () => dialog.close());
addEventListener("hashchange", () => dialog.close());
dialog.addEventListener("close", () => {
  if (dialog.open) return; // the event comes late, and another repair has begun
  confirmed = waiting = undefined;
  if (!document.activeElement.closest("main")) byId("answer").focus(); // its button went with the trouble
});
