// The view of rows.

import { amount, choice, empty, h, note } from "./dom.js";
import { fieldNames, filterBar, itemTable, noMatch, pager, valueColumn, wordsColumn } from "./lists.js";
import { keyHints } from "./player.js";
import { ask, changed, go, params } from "./state.js";

export async function drawRows(overview) {
  if (!overview.rows) return empty("This release has no rows to show.");
  const { q, sort, desc } = params();
  const orders = [["", "Stored order"], ...fieldNames(overview).map((name) => [name, `Sort by ${name}`])];
  const reverse = () => go(changed({ desc: desc ? null : 1 }));
  const direction = h(
    "button",
    { onclick: reverse, title: "Reverse the order" },
    desc ? "↓ Descending" : "↑ Ascending",
  );
  const sorting = h(
    "span",
    choice("Order", orders, sort ?? "", (name) => go(changed({ sort: name, desc: null }))),
    sort && direction,
  );

  const found = await ask("rows");
  const columns = found.columns.map((name, place) => ({
    ...valueColumn(name, place, overview.fields.find((each) => each.name === name).low != null),
    href: changed({ sort: name, desc: name === sort && !desc ? 1 : null }),
    sorted: name === sort ? (desc ? "descending" : "ascending") : null,
  }));
  return [
    filterBar(overview, sorting),
    h(".summary", h("p.total", { role: "status" }, amount(found, overview.unit)), keyHints()),
    overview.most_fields &&
      note(`Rows have more than ${overview.most_fields} fields. The others show only in a row's panel.`),
    found.items.length > 0 && itemTable(found.items, [wordsColumn("row", q), ...columns]),
    found.rows ? pager(found.rows, found.page_rows) : noMatch(),
  ];
}
