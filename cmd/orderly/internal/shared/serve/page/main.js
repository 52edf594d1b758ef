import { drawLag, drawLoad, drawTenants } from "./charts.js";
import { byId, empty, show, text } from "./dom.js";
import { drawAnswer, drawQuarantine, drawStuck } from "./orders.js";
import { drawTopology } from "./topology.js";

async function ask(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/${path}`, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  byId("login").hidden = response.status !== 401;
  const body = await response.json();
  if (response.status === 401) throw new Error(token ? "The token is wrong." : "Enter the token to see this pipeline.");
  if (!response.ok) throw new Error(body.error);
  return body;
}

function report(problem) {
  byId("problem").hidden = !problem;
  show("problem", text(problem ?? ""));
  byId("live").className = `pill ${problem ? "parked" : "ok"}`;
  show("live", problem ? "not current" : "live");
}

async function status() {
  try {
    const status = await ask("status");
    document.title = `${status.name} · Orderly`;
    show("name", status.name);
    for (const draw of [drawTopology, drawLoad, drawLag, drawTenants]) draw(status);
    report(status.problem);
  } catch (error) {
    report(error.message);
  }
}

async function panel(id, path, draw) {
  try {
    draw(await ask(path));
  } catch (error) {
    byId(id).hidden = false;
    show(id, empty(text(error.message)));
  }
}

// The fragment is the lookup's query as it is, so that a link keeps an id's bytes.
async function lookup() {
  const asked = location.hash;
  if (asked) await panel("answer", `order?${asked.slice(1)}`, (answer) => asked === location.hash && drawAnswer(answer));
  else byId("answer").hidden = true;
}

const stuck = () => panel("stuck", "orders?stuck&limit=25", drawStuck);
const quarantine = () => panel("quarantine", "quarantine", drawQuarantine);

async function poll(task, pause) {
  if (!document.hidden) await task();
  setTimeout(poll, pause, task, pause);
}

byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  const { order, tenant } = event.target.elements;
  location.hash = new URLSearchParams({ id: order.value, tenant: tenant.value });
});
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.elements.token.value.trim());
  location.reload();
});
addEventListener("hashchange", () => lookup().then(() => scrollTo(0, 0)));

poll(status, 1000);
for (const task of [lookup, stuck, quarantine]) poll(task, 3000);
