// The page's state is its URL. This changes it, and asks the server about it.

import { bar, count, fill, h } from "./dom.js";

export const params = () => Object.fromEntries(new URLSearchParams(location.search));

function query(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
}

/** The URL of this view, with some parameters changed. A new list starts at its first page, with no row chosen. */
export const changed = (changes) => `${location.pathname}?${query({ ...params(), page: null, row: null, ...changes })}`;

/** The URL of another view of this release. */
export function view(name, values = {}) {
  const { dataset, release } = params();
  return `/${name}?${query({ dataset, release, ...values })}`;
}

export function go(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Notes in the URL what is already shown. */
export function remember(changes) {
  history.replaceState(null, "", `${location.pathname}?${query({ ...params(), ...changes })}`);
}

let requests = new AbortController();

/** Gives up on all that the last view asked for. */
export function abandonRequests() {
  requests.abort();
  requests = new AbortController();
}

/** Returns the answer's JSON, or its sound. While the server is at long work, this waits and tells `onprogress`. */
export async function ask(question, values = {}, { onprogress, signal = requests.signal } = {}) {
  const url = `/api/${question}?${query({ ...params(), ...values })}`;
  for (;;) {
    const reply = await fetch(url, { signal }).catch((error) => {
      throw signal.aborted ? error : new Error("The server does not answer. Start `prep-assets browse` again.");
    });
    if (reply.headers.get("Content-Type") === "audio/wav") return reply.blob();
    const answer = await reply.json();
    if (!reply.ok) throw new Error(answer.error);
    if (reply.status !== 202) return answer;
    onprogress?.(answer);
  }
}

export function progress(doing, { done, total }, unit) {
  const said = total ? `${doing}: ${count(done)} of ${count(total)} ${unit}` : `${doing}…`;
  return h(".loading", { role: "status" }, h("p", said), bar(done / total));
}

export function failure(error, retry) {
  const said = error.message.split("`").map((piece, place) => (place % 2 ? h("code", piece) : piece));
  return h(".error", { role: "alert" }, h("p", said), retry && h("button", { onclick: retry }, "Try again"));
}

/** Fills an element with what `draw` gives, and meanwhile says that it is `waiting`. */
export function eventually(element, draw, waiting = "Loading…") {
  element.ariaBusy = true;
  fill(element, h("p.quiet.waiting", { role: "status" }, waiting));
  draw()
    .catch((error) => error.name !== "AbortError" && failure(error, () => eventually(element, draw, waiting)))
    .then((drawn) => (fill(element, drawn).ariaBusy = false));
  return element;
}
