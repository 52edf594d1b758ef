import { button, el, hex, onAction, server } from "./dom.js";

// word quotes the API's text or bytes for a shell. What cannot be seen is written as bash and zsh read it.
export function word(value) {
  if (typeof value === "string" && !/[\p{Cc}\p{Cf}]/u.test(value)) {
    return /^[\w.,:@/+-]+$/.test(value) ? value : `'${value.replaceAll("'", "'\\''")}'`;
  }
  const bytes = typeof value === "string" ? String.fromCharCode(...new TextEncoder().encode(value)) : atob(value.base64);
  return `$'${bytes.replace(/[^\w.,:@/+-]/g, (c) => `\\x${hex(c)}`)}'`;
}

// commandLine shows a line that is ready for a shell. Browsers give the clipboard only to https and localhost.
export const commandLine = (line) => el("div", { class: "command", "data-key": line }, el("code", {}, line),
  navigator.clipboard && button("Copy", "copy", line, { "aria-label": `Copy ${line}` }));

// command shows `orderly VERB`, with flags by name and one argument. Neither may pass for a flag.
export function command(verb, argument, flags = {}) {
  const dashed = (value) => /^(\$?')?-/.test(word(value));
  const options = Object.entries({ ...flags, brokers: server.brokers, name: server.name }).filter(([, value]) => value !== "")
    .map(([name, value]) => `--${name}${dashed(value) ? "=" : " "}${word(value)}`);
  return commandLine(["orderly", verb, ...dashed(argument) ? [...options, "--", word(argument)] : [word(argument), ...options]].join(" "));
}

onAction("copy", async (line, pressed) => {
  pressed.firstChild.data = await navigator.clipboard.writeText(line).then(() => "Copied", () => "Not copied");
});
