// What several views share: a table of rows or drops, its pages, and the search and filters above it.

import { choice, clock, count, empty, h, shown } from "./dom.js";
import { choosable, playButton } from "./player.js";
import { changed, go, params } from "./state.js";

const TYPING_MS = 250;
const TESTS = { any: "is", all: "has", none: "is not", min: "≥", max: "≤" };

/** Each column is `{title, cell(item)}`, and may have a `style`, a `href` and a `sorted` direction. */
export function itemTable(items, columns) {
  const headings = columns.map(({ title, style = "", href, sorted }) =>
    h(`th${style}`, { "aria-sort": sorted }, href ? h("a", { href }, title) : title),
  );
  const lines = items.map((item) => {
    const cells = columns.map(({ title, style = "", cell }) => h(`td${style}`, { "data-title": title }, cell(item)));
    return choosable(h(item.reason ? "tr.item.dropped" : "tr.item", h("td.control", playButton(item)), cells), item);
  });
  return h(".scrolls", h("table.items", h("thead", h("tr", h("th.control"), headings)), h("tbody", lines)));
}

/** A column of each item's text, with the words that were searched for marked, above its name. */
export function wordsColumn(title, words = "") {
  const from = (item) => item.name === item.uid && item.start > 0 && h("span.quiet", ` from ${clock(item.start)}`);
  const cell = (item) => [
    item.text && h(".text", { dir: "auto" }, marked(item.text, words)),
    h(".name", item.name, !item.uid.includes("#t=") && from(item)),
  ];
  return { title, style: ".words", cell };
}

export const valueColumn = (title, place, isNumber) => ({
  title,
  style: isNumber ? ".number" : ".value",
  cell: (item) => shown(item.values[place]),
});

function marked(text, words) {
  if (!words) return text;
  const pieces = text.split(new RegExp(`(${words.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")})`, "iu"));
  return pieces.map((piece, place) => (place % 2 ? h("mark", piece) : piece));
}

export function pager(total, size) {
  const [page, last] = [+(params().page ?? 1), Math.ceil(total / size)];
  if (page > last && last)
    return empty("There is no such page. ", h("a", { href: changed({ page: last }) }, "Go to the last"));
  const step = (rel, to, label) =>
    to >= 1 && to <= last
      ? h("a.button.to-top", { rel, href: changed({ page: to }) }, label)
      : h("span.button.off", label);
  const jump = (event) => event.target.reportValidity() && go(changed({ page: event.target.value }));
  const field = h("input", { type: "number", min: 1, max: last, value: page, "aria-label": "Page", onchange: jump });
  return (
    last > 1 &&
    h(
      "nav.pager",
      step("prev", page - 1, "Previous"),
      h("span", "Page ", field, ` of ${count(last)}`),
      step("next", page + 1, "Next"),
    )
  );
}

export function searchBox(placeholder) {
  let timer;
  const box = h("input", { type: "search", placeholder, "aria-label": placeholder, value: params().q ?? "" });
  box.dataset.path = location.pathname;
  function search() {
    clearTimeout(timer);
    const isCurrent = box.isConnected && box.dataset.path === location.pathname;
    if (isCurrent && box.value !== (params().q ?? "")) go(changed({ q: box.value }), { replace: Boolean(params().q) });
  }
  box.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && search());
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(search, TYPING_MS);
  };
  return box;
}

/** The filters of the URL, as `[field, test, value]`. The server has checked that they are a `where`. */
function filters() {
  return Object.entries(JSON.parse(params().where ?? "{}")).flatMap(([field, condition]) =>
    Object.entries(condition?.constructor === Object ? condition : { any: condition }).flatMap(([test, values]) =>
      [values].flat().map((value) => [field, test, value]),
    ),
  );
}

function asWhere(all) {
  const where = new Map();
  for (const [field, test, value] of all) {
    const condition = where.get(field) ?? {};
    const isList = ["any", "all", "none"].includes(test);
    where.set(field, { ...condition, [test]: isList ? [...new Set(condition[test]).add(value)] : value });
  }
  return where.size ? JSON.stringify(Object.fromEntries(where)) : null;
}

/** The URL's `where`, with one more test in place of those of its field that `replaces` picks. */
export function whereWith(field, test, value, replaces = () => false) {
  const others = filters().filter(([name, ...theirs]) => name !== field || !replaces(...theirs));
  return asWhere([...others, [field, test, value]]);
}

export const fieldNames = (overview) => overview.fields.map(({ name }) => name).sort((a, b) => a.localeCompare(b));

export function filterBar(overview, ...more) {
  const isNumber = (name) => overview.fields.find((each) => each.name === name)?.low != null;
  const field = choice(
    "Field to filter",
    [["", "Filter by…"], ...fieldNames(overview).map((name) => [name, name])],
    "",
    (name) => {
      test.value = isNumber(name) ? "min" : "any";
      rest.hidden = !name;
    },
  );
  const test = choice(
    "Test",
    Object.entries(TESTS).filter(([test]) => test !== "all"),
  );
  const value = h("input", {
    required: true,
    size: 12,
    "aria-label": "Value",
    oninput: () => value.setCustomValidity(""),
  });
  const rest = h("span", { hidden: true }, test, value, h("button.primary", "Add"));
  const onsubmit = (event) => {
    event.preventDefault();
    const isBound = ["min", "max"].includes(test.value);
    const given = isBound ? Number(value.value.trim() || NaN) : value.value.trim();
    value.setCustomValidity(isBound && !Number.isFinite(given) ? "Give a number, such as 3.5." : "");
    const contradicts = (other, bound) => ({ minmax: bound < given, maxmin: bound > given })[test.value + other];
    if (value.reportValidity()) go(changed({ where: whereWith(field.value, test.value, given, contradicts) }));
  };
  const chips = filters().map(([name, test, value], place, all) =>
    h(
      "button.chip",
      { title: "Remove this filter", onclick: () => go(changed({ where: asWhere(all.toSpliced(place, 1)) })) },
      `${name} ${TESTS[test] ?? test} ${value} ×`,
    ),
  );
  const hasText = overview.fields.some(({ name }) => name === "text");
  return [
    h(
      ".toolbar",
      searchBox(hasText ? "Search the text" : "Search the uids"),
      h("form", { onsubmit }, field, rest),
      more,
    ),
    chips.length > 0 && h("p.chips", chips),
  ];
}

export function noMatch() {
  return empty(
    "No row matches. ",
    h("a", { href: changed({ q: null, where: null }) }, "Clear the search and the filters"),
  );
}
