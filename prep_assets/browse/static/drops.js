// The view of drops: each bundle's funnel, or the drops that one of its bars counts.

import { amount, bar, count, empty, h, note, plural, time } from "./dom.js";
import { itemTable, pager, searchBox, wordsColumn } from "./lists.js";
import { keyHints } from "./player.js";
import { ask, params, view } from "./state.js";

const STAGES = { uids: "Uids found", cutting: "Rows cut", curation: "Rows curated" };

export const whyColumn = {
  title: "why",
  style: ".why",
  cell: (item) => item.reason && [h("b", item.reason), ` ${item.detail}`],
};

export function drawDrops(overview) {
  const { reason, q } = params();
  return reason || q ? drawList() : drawFunnels(overview);
}

async function drawFunnels({ unit }) {
  const { bundles, steps } = await ask("funnel");
  const hasDrops = bundles.some(({ stages }) => stages.some(({ reasons }) => reasons.length));
  const numbers = ["visited", "filtered", "kept"];
  const lines = steps.map((step) =>
    h(
      "tr",
      h("th", step.name),
      numbers.map((key) => h("td.number", count(step[key]))),
    ),
  );
  return [
    hasDrops
      ? h(".toolbar", searchBox("Search the drops' names and causes"))
      : empty("Nothing was dropped on the way to this release."),
    h(
      ".cards.wide",
      bundles.map((bundle) => drawFunnel(bundle, unit)),
      h(
        "section.card",
        h("h2", "Steps of curation"),
        h(
          "table.steps",
          h(
            "tr",
            h("td"),
            numbers.map((key) => h("th.number", key)),
          ),
          lines,
        ),
      ),
    ),
  ];
}

function drawFunnel({ bundle, stages, kept, dropped_s, failed }, unit) {
  const line = (style, label, value, most, tone) =>
    h(`tr${style}`, h("th", label), h("td.bar", bar(value / most, tone)), h("td.number", count(value)));
  const mostRows = Math.max(...stages.slice(1).map(({ seen }) => seen));
  const lines = stages.map(({ stage, seen, reasons }) => {
    const most = stage === "uids" ? seen : mostRows;
    const lost = reasons.map(({ reason, count }) => {
      const seconds =
        stage === "cutting" && dropped_s[reason] != null && h("span.quiet", ` ${time(dropped_s[reason])}`);
      return line(
        ".reason",
        [h("a", { href: view("drops", { bundle, stage, reason }) }, reason), seconds],
        count,
        most,
        "lost",
      );
    });
    return [line(".stage", STAGES[stage], seen, most, "neutral"), lost];
  });
  const rows = view("rows", { where: JSON.stringify({ bundle: { any: [bundle] } }) });
  return h(
    "section.card",
    h("h2", bundle, h("span.quiet", ` ${amount(kept, unit)} kept`)),
    h("table.chart", lines, line(".stage", h("a", { href: rows }, "Rows kept"), kept.rows, mostRows, "kept")),
    failed.length > 0 && note(`Not counted: ${plural(failed.length, "parts")} that failed to build.`),
  );
}

async function drawList() {
  const { bundle, reason } = params();
  const found = await ask("drops");
  const heading = [h("a", { href: view("drops") }, "Funnel"), bundle && ` / ${bundle}`, reason && ` / ${reason}`];
  const duration = {
    title: "duration",
    style: ".number",
    cell: (item) => item.duration != null && time(item.duration),
  };
  return [
    h("h1", heading),
    h(".toolbar", searchBox("Search the drops' names and causes")),
    h(".summary", h("p.total", { role: "status" }, plural(found.rows, "drops")), keyHints()),
    found.items.length > 0 &&
      itemTable(found.items, [
        wordsColumn("dropped"),
        whyColumn,
        ...(found.items.some((item) => item.duration) ? [duration] : []),
      ]),
    found.rows ? pager(found.rows, found.page_rows) : empty("No drop matches."),
  ];
}
