// The chosen row: its panel, its sound, and the keys that move through whichever list is on the page.

import { fill, h, note, time } from "./dom.js";
import { ask, eventually, failure, params, remember, view } from "./state.js";

const FIRST_SECONDS = 30; // A long row is decoded only this far at first, so that it starts soon.
const MOST_SECONDS = 600;
const panel = document.querySelector("aside");
const [audio, status] = [h("audio", { controls: true }), h(".status")];
const items = new WeakMap();
let overview, chosen, decoding, arriving;
let isListening = false; // Once a row has been played, the next plays too, until one is paused.

export function startView(ofRelease) {
  overview = ofRelease;
  close();
}

export const canPlay = (item) => !overview.why_silent && item.is_stored !== false;

/** Lets a user choose an item by this element. The keys go through those that have the class `item`. */
export function choosable(element, item) {
  items.set(element, item);
  element.dataset.key = item.key;
  element.tabIndex = -1;
  element.classList.toggle("chosen", item.key === chosen?.key);
  element.addEventListener("click", (event) => {
    if (event.target.closest("a")) return;
    if (!event.target.closest(".play, .stretch")) choose(element);
    else if (item.key === chosen?.key) toggle();
    else choose(element, { play: true });
  });
  return element;
}

export function playButton(item) {
  return canPlay(item) && h("button.play", { "aria-label": `Play ${item.name}`, title: "Play" });
}

const listed = () => [...document.querySelectorAll("main .item")];

/** Chooses the row that the URL names, or the first or last of a page that the keys have turned to. */
export function restoreChoice() {
  const element = arriving ? listed().at(arriving.at) : listed().find((each) => each.dataset.key === params().row);
  if (element && element.dataset.key !== chosen?.key) choose(element, { play: arriving?.play });
  arriving = null;
}

function choose(element, { play = false } = {}) {
  silence();
  const item = (chosen = items.get(element));
  remember({ row: item.key });
  mark();
  const { bundle, uid, key } = item;
  const isOnItsPage = Boolean(element.closest(".plays-on, .timeline"));
  const whole = overview.unit === "hours" ? "See the whole recording" : "See every copy of it";
  fill(
    panel,
    h(".heading", h("h2", item.name), h("button.close", { "aria-label": "Close", onclick: dismiss }, "×")),
    item.reason && h("p.why", h("b", item.reason), ` ${item.detail}`),
    canPlay(item) ? [audio, status] : note(whySilent(item)),
    !isOnItsPage && h("p", h("a.to-top", { href: view("recording", { bundle, uid, row: key }) }, whole)),
    item.is_stored !== false && eventually(h(".details"), () => drawDetails(item)),
  );
  panel.hidden = false;
  offer(item);
  element.focus({ preventScroll: true });
  const stretch = document.querySelector(".stretch.chosen");
  stretch?.dispatchEvent(new Event("reveal"));
  // One who follows the timeline is not taken down the page to the list.
  if (!(stretch?.getBoundingClientRect().top > 0)) element.scrollIntoView({ block: "nearest" });
  if (play && canPlay(item)) load(item, FIRST_SECONDS);
}

function whySilent(item) {
  if (item.reason === "taken_down") return "Nothing of it is shown or played.";
  if (overview.why_silent) return overview.unit === "hours" ? overview.why_silent.replaceAll("`", "") : "";
  return "The store has no sound to play for this drop.";
}

async function drawDetails(item) {
  const { text, picture, fields } = await ask("row", { row: item.key });
  const lines = fields.map(([name, value]) => h("tr", h("th", name), h("td", { dir: "auto" }, value)));
  return [
    text != null && h("blockquote", { dir: "auto" }, text),
    picture && drawPicture(picture),
    h("table.fields", lines),
  ];
}

function drawPicture({ png, panels, x_axis, y_axis, caption }) {
  return h(
    "figure",
    h(
      ".spectrogram",
      h("img", { src: `data:image/png;base64,${png}`, alt: caption }),
      h(
        ".panels",
        panels.map((name) => h("span", name)),
      ),
    ),
    h(
      ".axis",
      x_axis.map((end) => h("span", end)),
    ),
    h("figcaption.quiet", `${caption} Each panel runs from ${y_axis.join(" up to ")}.`),
  );
}

function offer(item) {
  fill(status, h("button.primary", { onclick: () => load(item, FIRST_SECONDS) }, "Play"));
}

async function load(item, seconds) {
  silence();
  isListening = true;
  const { signal } = (decoding = new AbortController());
  fill(status, h("p.quiet.waiting", "Decoding…"));
  try {
    audio.src = URL.createObjectURL(await ask("sound", { row: item.key, seconds }, { signal }));
    audio.hidden = false;
    await audio.play();
    const most = Math.min(item.duration ?? MOST_SECONDS, MOST_SECONDS);
    const isCut = audio.duration > seconds - 0.5 && (item.duration ?? Infinity) > seconds;
    const more =
      seconds < most &&
      h(
        "button",
        { onclick: () => load(item, MOST_SECONDS) },
        item.duration <= most ? `Play all ${time(most)}` : "Play more",
      );
    fill(status, isCut && note(`These are its first ${time(seconds)}. `, more));
  } catch (error) {
    if (!signal.aborted) fill(status, error.name !== "AbortError" && failure(error, () => load(item, seconds)));
  }
}

function silence() {
  decoding?.abort();
  URL.revokeObjectURL(audio.src);
  audio.removeAttribute("src");
  audio.load();
  audio.hidden = true;
}

function toggle() {
  if (!chosen) move(1, true);
  else if (!audio.src) canPlay(chosen) && load(chosen, FIRST_SECONDS);
  else if (audio.paused) audio.play();
  else audio.pause();
}

function move(by, play = isListening) {
  const all = listed();
  const at = all.findIndex((each) => each.dataset.key === chosen?.key);
  const next = all[at < 0 ? 0 : at + by];
  const turn = document.querySelector(`a[rel=${by > 0 ? "next" : "prev"}]`);
  if (next) choose(next, { play });
  else if (turn && !arriving) {
    arriving = { at: by > 0 ? 0 : -1, play };
    turn.click();
  }
}

function close() {
  silence();
  [chosen, isListening, panel.hidden] = [null, false, true];
  mark();
}

function dismiss() {
  close();
  remember({ row: null });
}

function mark() {
  for (const element of document.querySelectorAll("[data-key]")) {
    element.classList.toggle("chosen", element.dataset.key === chosen?.key);
  }
}

for (const name of ["play", "pause", "emptied"]) {
  audio.addEventListener(name, () => {
    document.body.classList.toggle("playing", !audio.paused);
    if (name !== "emptied" && audio.src) isListening = !audio.paused || audio.ended;
  });
}

audio.addEventListener("ended", () => {
  const later = listed().filter((each) => each.closest(".plays-on"));
  const at = later.findIndex((each) => each.dataset.key === chosen.key);
  const next = at >= 0 && later.slice(at + 1).find((each) => canPlay(items.get(each)));
  if (next && !status.hasChildNodes()) choose(next, { play: true }); // Not after only the start of a row.
});

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  " ": toggle,
  "/": () => document.querySelector("[type=search]")?.focus(),
  Escape: dismiss,
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.type === "search" && !event.isComposing && ["Escape", "Enter", "ArrowDown"].includes(key)) {
    event.preventDefault(); // Escape would empty the box, and leave its search in force.
    target.blur();
  }
  const isOwn =
    target.matches("input:not([type=range]), select") || (key === " " && target.matches("button, audio, summary"));
  const scrolls = key.startsWith("Arrow") && (!chosen || target.matches("input, audio"));
  if (!KEYS[key] || isOwn || scrolls || !listed().length || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[key]();
});

export function keyHints() {
  const hint = (keys, meaning) =>
    h(
      "span",
      keys.map((key) => h("kbd", key)),
      ` ${meaning}`,
    );
  return h(
    "p.keys.quiet",
    hint(["j", "k"], "next, previous"),
    !overview.why_silent && hint(["space"], "play"),
    hint(["esc"], "close"),
  );
}
