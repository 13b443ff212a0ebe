// The view of releases: a dataset's history, and what differs between two, down to the fields of a row.

import { choice, count, date, empty, h, note, time } from "./dom.js";
import { pager } from "./lists.js";
import { ask, changed, eventually, go, params, remember, view } from "./state.js";

const STATUSES = ["added", "removed", "changed"];

export async function drawReleases() {
  const { releases } = await ask("releases");
  const kept = releases.filter(({ state }) => state === "kept").map(({ release }) => release);
  const release = +params().release;
  const since = params().since ?? kept.findLast((each) => each < release) ?? kept.find((each) => each !== release);
  const lines = releases
    .toReversed()
    .map((each) =>
      h(
        each.release === release ? "tr.chosen" : "tr",
        h(
          "th",
          each.state === "kept"
            ? h("a", { href: view("releases", { release: each.release }) }, `Release ${each.release}`)
            : `Release ${each.release}`,
        ),
        h("td", date(each.created)),
        h("td", [each.cause, each.pinned && "pinned", each.state !== "kept" && each.state].filter(Boolean).join(", ")),
        h("td.number", each.rows != null && count(each.rows)),
        h("td.number", each.hours > 0 && time(each.hours * 3600)),
      ),
    );
  const headings = h(
    "tr",
    h("td"),
    h("th", "published"),
    h("th", "by"),
    h("th.number", "rows"),
    h("th.number", "length"),
  );
  const history = h("section.card", h("h2", "History"), h(".scrolls.history", h("table.plain", headings, lines)));
  if (!since) return [empty("There is no other release to compare this one with."), history];

  remember({ since });
  const pick = (label, name, chosen) =>
    choice(
      label,
      kept.map((each) => [each, `release ${each}`]),
      chosen,
      (value) => go(changed({ [name]: value, status: null })),
    );
  return [
    h("h1", "From ", pick("From", "since", since), " to ", pick("To", "release", release)),
    eventually(h(".stack"), drawDifference, "Comparing…"),
    history,
  ];
}

async function drawDifference() {
  let found = await ask("diff");
  const status = params().status ?? (found.counts.changed ? "changed" : STATUSES.find((each) => found.counts[each]));
  if (status && !params().status && status !== "changed") found = await ask("diff", { status });
  const tiles = STATUSES.map((each) => {
    const hours = Object.values(found.datasets).reduce((sum, changes) => sum + changes[each].hours, 0);
    const length = hours !== 0 && `${each === "changed" && hours > 0 ? "+" : ""}${time(hours * 3600)}`;
    const properties = { href: changed({ status: each }), "aria-current": each === status ? "true" : null };
    return h(
      "a.card.tile",
      properties,
      h("p.figure", count(found.counts[each])),
      note(`uids ${each}`, length && ` · ${length}`),
    );
  });
  const nothing = empty(status ? `No uid was ${status}.` : "The two releases have the same rows.");
  return [
    h(".tiles", tiles),
    found.settings.length > 0 && h("section.card", h("h2", "Settings"), sideBySide(found.settings)),
    found.counts[status]
      ? [
          h(
            "section.card.uids",
            found.items.map((each) => drawUid(each, status)),
          ),
          pager(found.counts[status], found.page_rows),
        ]
      : nothing,
  ];
}

function drawUid({ bundle, uid, what }, status) {
  const body = h(".stack");
  const ontoggle = ({ target }) => {
    if (target.open) remember({ bundle, uid });
    if (target.open && !body.hasChildNodes()) eventually(body, () => drawRows(bundle, uid, status));
  };
  const open = params().uid === uid && params().bundle === bundle;
  return h(
    "details",
    { ontoggle, open },
    h("summary", uid, h("span.quiet", ` ${[bundle, what?.join(", ")].filter(Boolean).join(" · ")}`)),
    body,
  );
}

async function drawRows(bundle, uid, status) {
  const found = await ask("changes", { bundle, uid });
  const rows = found.rows.map(({ name, status, reason, fields }) => {
    const why = reason && `, ${status === "added" ? "was" : "now"} dropped as ${reason}`;
    const heading = [h("b", name), h("span.quiet", ` ${status}`, why)];
    if (!fields.length) return h("p", heading);
    const text = status !== "changed" && fields.find(([field]) => field === "text")?.findLast((value) => value != null);
    const summary = h("summary", heading, text && h(".text", { dir: "auto" }, text));
    return h("details", { open: status === "changed" }, summary, sideBySide(fields));
  });
  const { since, release } = params();
  const links = [status !== "added" && since, status !== "removed" && release].filter(Boolean);
  return [
    rows.length ? rows : note("Its rows have the same fields in both releases."),
    found.count > rows.length && note(`These are the first ${rows.length} of ${count(found.count)} rows that differ.`),
    h(
      "p.chips",
      links.map((release) =>
        h("a.chip", { href: view("recording", { release, bundle, uid }) }, `Open it in release ${release}`),
      ),
    ),
  ];
}

function sideBySide(lines) {
  const { since, release } = params();
  const cell = (tag, value) => h("td", { dir: "auto" }, value == null ? h("span.quiet", "–") : h(tag, value));
  return h(
    "table.plain.changes",
    h("tr", h("td"), h("th", `release ${since}`), h("th", `release ${release}`)),
    lines.map(([name, before, after]) => h("tr", h("th", name), cell("del", before), cell("ins", after))),
  );
}
