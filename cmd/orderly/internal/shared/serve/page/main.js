import { ask, poll, signedOut } from "./api.js";
import { drawLag, drawLoad, drawTenants } from "./charts.js";
import { startDetails } from "./details.js";
import { clock, server, show } from "./dom.js";
import { drawParts, drawSilence, drawVerdict } from "./health.js";
import { startLists } from "./lists.js";

// patience is how many seconds the page goes without an answer before it says so.
const patience = 4;
// oldTables is the age in seconds at which the server's copy of the tables is not current.
const oldTables = 15;

let heard;

function setCurrent(current) {
  document.body.classList.toggle("stale", !current);
  show("live", current ? `updated ${clock(heard)}` : "not current");
}

function silent(why) {
  setCurrent(false);
  drawSilence(why, heard);
}

async function overview(signal) {
  if (Date.now() - heard > patience * 1000 && !document.body.classList.contains("stale")) silent("The page was in the background.");
  try {
    const [status, verdict] = await Promise.all(["status", "health"].map((path) => ask(path, { signal, seconds: patience })));
    heard = Date.now();
    Object.assign(server, { name: status.name, brokers: status.brokers, repairs: status.repairs, ahead: Date.parse(status.now) - heard });
    const old = status.freshness?.age_seconds > oldTables;
    const problem = status.problem ?? (old && `The server's copy of the tables is ${Math.round(status.freshness.age_seconds)} s old.`);
    show("name", status.name);
    setCurrent(!problem);
    drawVerdict(verdict, problem);
    drawParts(verdict, status);
    for (const draw of [drawLoad, drawLag, drawTenants]) draw(status);
  } catch (error) {
    if (!signal.aborted && !signedOut()) silent(error.message);
  }
}

// The rest needs the pipeline's name, and whether repairs are allowed.
let started = false;
poll(async (signal) => {
  await overview(signal);
  if (started || !heard) return;
  started = true;
  startDetails();
  startLists();
}, 1000);

// Until then the form must not reload the page.
addEventListener("submit", (event) => event.preventDefault());
