// Draws the view that the URL names, below the header that all views share.

import { amount, choice, date, empty, fill, h, note, plural } from "./dom.js";
import { drawDrops } from "./drops.js";
import { drawFields } from "./fields.js";
import { restoreChoice, startView } from "./player.js";
import { drawRecording } from "./recording.js";
import { drawReleases } from "./releases.js";
import { drawRows } from "./rows.js";
import { abandonRequests, ask, changed, failure, go, params, progress, remember, view } from "./state.js";

const VIEWS = { rows: drawRows, fields: drawFields, drops: drawDrops, recording: drawRecording };
const TABS = { rows: "Rows", fields: "Fields", drops: "Drops", releases: "Releases" };
const [header, main] = ["header", "main"].map((tag) => document.querySelector(tag));
let steered = null; // The label of the drop-down that led here, which keeps the focus if keys changed it.
let usesKeys = false;

async function draw(event) {
  abandonRequests();
  main.ariaBusy = true;
  const name = location.pathname.slice(1);
  if (usesKeys && document.activeElement.matches("select")) steered = document.activeElement.ariaLabel;
  try {
    show(await (name && params().dataset ? drawDataset(name) : drawStore()), !event?.isTrusted);
    restoreChoice();
  } catch (error) {
    if (error.name === "AbortError") return;
    startView(null);
    const clear = h(
      "a",
      { href: changed({ where: null, sort: null, field: null }) },
      "Clear the filters and the order",
    );
    fill(main, failure(error, draw), ["where", "sort", "field"].some((key) => params()[key]) && h("p", clear));
  }
  main.ariaBusy = false;
  refocus();
  steered = null;
}

/** Fills the page around the search box, if a user is in it: to take that out would lose the caret, or half a word. */
function show(drawn, mayKeepSearch) {
  const [kept, fresh] = [main, h("div", drawn)].map((parent) => parent.querySelector("[type=search]"));
  if (!(mayKeepSearch && kept === document.activeElement && kept.dataset.path === fresh?.dataset.path))
    return fill(main, drawn);
  replaceSiblings(kept.parentNode, fresh.parentNode);
  replaceSiblings(kept, fresh);
}

function replaceSiblings(kept, fresh) {
  const nodes = [...fresh.parentNode.children];
  for (const child of [...kept.parentNode.children]) if (child !== kept) child.remove();
  kept.before(...nodes.slice(0, nodes.indexOf(fresh)));
  kept.after(...nodes.slice(nodes.indexOf(fresh) + 1));
}

function refocus() {
  [...document.querySelectorAll("select")].find((each) => each.ariaLabel === steered)?.focus();
}

async function drawStore() {
  drawHeader();
  startView(null);
  const { store, datasets } = await ask("datasets");
  const cards = datasets.map((each) =>
    h(
      "a.card.dataset",
      { href: view("rows", { dataset: each.dataset, release: each.release }) },
      h("h2", each.dataset),
      each.error ? h("p.lost-text", each.error) : h("p.figure", amount(each, each.unit)),
      !each.error && note(`${each.kind} · ${each.splits.join(", ")}`),
      note(`Release ${each.release} · ${date(each.created)}`),
    ),
  );
  const nothing = empty(
    "This store has no release yet. Run ",
    h("code", "prep-assets build"),
    ", and reload the page.",
  );
  return [h("h1", "Datasets"), note(store), cards.length ? h(".cards", cards) : nothing];
}

async function drawDataset(name) {
  if (header.dataset.shown !== params().dataset) drawHeader();
  const { numbers, shown } = await ask("numbers");
  remember({ release: shown }); // So that a link means the same rows after the next build.
  drawHeader(name, numbers);
  refocus();
  if (name === "releases") {
    startView(null);
    return drawReleases();
  }
  const onprogress = (done) => fill(main, progress("Reading the release", done, "rows"));
  const overview = await ask("overview", {}, { onprogress });
  startView(overview);
  const gone = `${plural(overview.taken_down, "rows")} of this release went in a later takedown, and cannot be shown.`;
  return [overview.taken_down > 0 && h("p.notice", gone), await VIEWS[name](overview)];
}

function drawHeader(name, numbers) {
  const { dataset, release, q, where } = params();
  document.title = name ? `${dataset} · ${TABS[name] ?? params().uid} · prep-assets` : "prep-assets";
  header.dataset.shown = name ? dataset : "";
  fill(header, h("a.brand", { href: "/" }, h("img", { src: "/static/icon.svg", alt: "" }), "prep-assets"));
  if (!name) return;
  const labelled = numbers.map((each) => [each, `Release ${each}${each === numbers.at(-1) ? " (newest)" : ""}`]);
  const same = (release) => go(view(name, { ...params(), release, page: null, row: null, since: null }));
  const filters = (tab) => ([name, tab].every((each) => ["rows", "fields"].includes(each)) ? { q, where } : {});
  const tabs = Object.entries(TABS).map(([tab, title]) =>
    h("a", { href: view(tab, filters(tab)), "aria-current": tab === name ? "page" : null }, title),
  );
  header.append(h("strong", dataset), choice("Release", labelled.reverse(), release, same), h("nav", tabs));
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.pathname !== location.pathname || link.matches(".to-top")) scrollTo(0, 0);
  go(link.href);
});
addEventListener("keydown", () => (usesKeys = true));
addEventListener("pointerdown", () => (usesKeys = false));
addEventListener("popstate", draw);
draw();
