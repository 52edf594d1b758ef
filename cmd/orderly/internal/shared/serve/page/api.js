import { byId, show } from "./dom.js";

// A header cannot carry other characters, and the server takes no such token.
const usable = (token) => /^[!-~]+$/.test(token);

export const signedOut = () => !byId("login").hidden;

function askForToken(why) {
  sessionStorage.removeItem("token");
  if (signedOut()) return;
  document.body.classList.add("signed-out");
  byId("login").hidden = false;
  show("login-problem", why);
  show("live");
  byId("login").elements.token.focus();
}

// ask gives up after some seconds, since a server that is frozen keeps its connections open.
export async function ask(path, { seconds = 15, body, signal } = {}) {
  const token = sessionStorage.getItem("token") ?? "";
  const headers = { ...(usable(token) && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) };
  let response, answer;
  try {
    response = await fetch(`api/${path}`, {
      method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(seconds * 1000), ...signal ? [signal] : []]),
    });
    if (response.headers.has("Orderly-Api")) answer = await response.json();
  } catch (error) {
    throw new Error(error.name === "TimeoutError" ? `The server has not answered in ${seconds} s.` : "The server cannot be reached.");
  }
  if (!answer) throw new Error(`The answer is HTTP ${response.status}, and not from orderly serve.`);
  if (response.status === 401 && token === (sessionStorage.getItem("token") ?? "")) askForToken(token && "The token is wrong.");
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

// poll runs a task again and again while the page is seen. It returns a function that starts the task anew, and
// aborts the signal of the run before.
export function poll(task, pause) {
  let timer, running;
  async function run() {
    clearTimeout(timer);
    running?.abort();
    running = new AbortController();
    const { signal } = running;
    try {
      if (!document.hidden && !signedOut()) await task(signal);
    } finally {
      if (!signal.aborted) timer = setTimeout(run, pause);
    }
  }
  document.addEventListener("visibilitychange", run);
  addEventListener("refresh", run);
  run();
  return run;
}

export const refresh = () => dispatchEvent(new Event("refresh"));

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const input = event.target.elements.token, token = input.value.trim();
  if (!usable(token)) {
    show("login-problem", "A token has only ASCII letters, digits and signs. This one has a space, a curly quote or a similar character; paste it without them.");
    return;
  }
  sessionStorage.setItem("token", token);
  input.value = "";
  byId("login").hidden = true;
  document.body.classList.remove("signed-out");
  refresh();
});
