// The view of fields: a chart for each, and above them the threshold that is being chosen.

import { amount, bar, count, empty, h, note, number, shown, time } from "./dom.js";
import { filterBar, whereWith } from "./lists.js";
import { ask, changed, eventually, params, view } from "./state.js";
import { drawThreshold, histogram } from "./threshold.js";

const FIRST_GROUPS = 8;
const FEW_VALUES = 200;
const BOOKKEEPING =
  /^(segment|part|line|chunk|label|n_tokens|samples|random_seed|song_number|(start|stop)_sample|.*(start|end)_s)$/;

export async function drawFields(overview) {
  if (!overview.rows) return empty("This release has no rows to show.");
  const isFirst = ({ name }) => name !== "split" && [...overview.usual, "tags"].includes(name);
  const isCharted = (field) =>
    isFirst(field) ||
    (field.distinct > 1 &&
      !BOOKKEEPING.test(field.name) &&
      (field.low != null || field.distinct <= Math.min(FEW_VALUES, field.rows / 2)));
  const all = overview.fields.toSorted((a, b) => isFirst(b) - isFirst(a));
  const [charted, others] = [all.filter(isCharted), all.filter((field) => !isCharted(field))];
  const chosen = all.find(({ name }) => name === params().field);
  const top = chosen?.low != null ? await drawThreshold(overview, chosen) : chosen && card(overview, chosen, 50);
  const links = others.map(({ name }) => h("a.chip.to-top", { href: choosing(name) }, name));
  return [
    filterBar(overview),
    top ||
      note(`Bars show ${overview.unit}. Choose a histogram to try a threshold, with the rows on either side of it.`),
    h(
      ".cards",
      charted.filter((field) => field !== chosen).map((field) => card(overview, field)),
    ),
    links.length > 0 && [h("h2", "Other fields"), h("p.chips", links)],
  ];
}

const choosing = (field) => changed({ field, value: null, bound: null });

function card(overview, field, limit = FIRST_GROUPS) {
  const body = h(".chart-body");
  if (field.low == null) return h("section.card", h("h2", field.name), drawGroups(body, overview, field, limit));
  eventually(body, async () => histogram(await ask("histogram", { field: field.name }), overview.unit));
  const range = h("span.quiet", ` ${number(field.low)} to ${number(field.high)}`);
  return h("a.card.to-top", { href: choosing(field.name), title: "Try a threshold" }, h("h2", field.name, range), body);
}

function drawGroups(body, overview, field, limit) {
  return eventually(body, async () => {
    const found = await ask("groups", { field: field.name, limit });
    const size = (group) => (overview.unit === "hours" ? group.seconds : group.rows);
    const lines = found.groups.map((group) => {
      const where = field.is_list
        ? whereWith(field.name, "all", group.value)
        : whereWith(field.name, "any", group.value, (test) => test === "any");
      const href = view("rows", { q: params().q, where });
      return h(
        "tr",
        { title: amount(group, overview.unit) },
        h(
          "th",
          group.value == null
            ? h("span.quiet", "(none)")
            : h("a", { href, dir: "auto" }, shown(group.value) || "(empty)"),
        ),
        h("td.bar", bar(size(group) / size(found.groups[0]))),
        h("td.number", overview.unit === "hours" ? time(group.seconds) : count(group.rows)),
      );
    });
    const more = found.count - lines.length;
    const showMore = () => drawGroups(body, overview, field, Math.min(limit * 10, 100_000));
    return [
      lines.length ? h("table.chart", lines) : note("No row matches."),
      more > 0 && h("button.link", { onclick: showMore }, `${count(more)} more`),
      field.is_list && note("A row with several values counts under each."),
    ];
  });
}
