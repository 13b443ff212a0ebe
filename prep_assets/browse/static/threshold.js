// A histogram, and a threshold on one: what it would keep, the rows nearest to it, and its line of `where`.

import { amount, choice, fill, h, note, number, percent, plural } from "./dom.js";
import { itemTable, valueColumn, whereWith, wordsColumn } from "./lists.js";
import { keyHints, restoreChoice } from "./player.js";
import { ask, changed, failure, go, params, remember, view } from "./state.js";

const tidy = (value) => +value.toPrecision(12);
const endOf = ({ start, width, bins }) => tidy(start + width * bins.length);

export function histogram(found, unit, ...overlays) {
  const { start, width, bins, missing } = found;
  const size = (bin) => (unit === "hours" ? bin.seconds : bin.rows);
  const most = Math.max(...bins.map(size)) || 1;
  const bars = bins.map((bin, place) =>
    h(bin.rows ? ".bin.filled" : ".bin", {
      style: { height: percent(size(bin) / most) },
      title: `${tidy(start + place * width)} to ${tidy(start + (place + 1) * width)}: ${amount(bin, unit)}`,
    }),
  );
  const ticks = [start, (start + endOf(found)) / 2, endOf(found)].map((tick) => h("span", number(tidy(tick))));
  return [
    h(".histogram", bars, overlays),
    h(".axis", ticks),
    missing > 0 && note(`No value in ${plural(missing, "rows")}.`),
  ];
}

export async function drawThreshold(overview, field) {
  const found = await ask("histogram", { field: field.name });
  const [start, end] = [tidy(found.start), endOf(found)];
  const bound = params().bound ?? "min";
  let value = +(params().value ?? tidy(start + found.width * lowestTenth(found.bins, bound)));

  const [veil, results] = [h(`.veil.${bound}`), h(".results")];
  const step = found.width === 1 && Number.isInteger(field.low + field.high) ? 1 : tidy(found.width / 10);
  const slider = h("input", {
    type: "range",
    min: start,
    max: end,
    step,
    value,
    "aria-label": `Threshold of ${field.name}`,
  });
  const typed = h("input", { type: "number", step: "any", value, "aria-label": "Threshold" });

  let isAsking = false;
  async function update() {
    const share = Math.min(Math.max((value - start) / (end - start), 0), 1);
    veil.style.width = percent(bound === "min" ? share : 1 - share);
    if (isAsking) return; // The answer that is on its way asks again, for wherever the drag is by then.
    isAsking = results.ariaBusy = true;
    const asked = value;
    const drawn = await ask("threshold", { value }).then(
      (answer) => drawSides(answer, overview, field, bound),
      (error) => (error.name === "AbortError" ? null : failure(error, update)),
    );
    if (!drawn) return;
    fill(results, drawn);
    isAsking = results.ariaBusy = false;
    if (asked !== value) return update();
    remember({ value });
    restoreChoice();
  }
  for (const [input, other] of [
    [slider, typed],
    [typed, slider],
  ]) {
    input.oninput = () => {
      if (Number.isNaN(input.valueAsNumber)) return;
      value = other.value = input.valueAsNumber;
      update();
    };
  }
  await update();

  const directions = [
    ["min", "at least"],
    ["max", "at most"],
  ];
  return h(
    "section.card.threshold",
    h(
      ".heading",
      h(
        "h2",
        "Keep ",
        h("code", field.name),
        choice("Direction", directions, bound, (bound) => go(changed({ bound }))),
        typed,
      ),
      keyHints(),
    ),
    histogram(found, overview.unit, veil, slider),
    results,
  );
}

/** The edge of a bin at which about a tenth of the rows would go. */
function lowestTenth(bins, bound) {
  const total = bins.reduce((sum, bin) => sum + bin.rows, 0);
  let below = 0;
  const place = bins.findIndex((bin) => (below += bin.rows) >= total * (bound === "min" ? 0.1 : 0.9));
  return bound === "min" ? place + 1 : place;
}

function drawSides({ kept, dropped, line, condition, emptied }, { unit }, field, bound) {
  const size = (side) => (unit === "hours" ? side.seconds : side.rows);
  const share = size(kept) / (size(kept) + size(dropped) || 1);
  const side = (name, title, found) =>
    h(
      `.side.${name}`,
      h("h3", title),
      found.items.length
        ? itemTable(found.items, [wordsColumn("row"), valueColumn(field.name, 0, true)])
        : note("No row."),
    );
  const sides = [side("goes", "Just dropped", dropped), side("stays", "Just kept", kept)];
  const copy = ({ target }) => navigator.clipboard.writeText(line).then(() => fill(target, "Copied"));
  const rows = view("rows", {
    q: params().q,
    where: whereWith(field.name, bound, condition[bound]),
    sort: field.name,
    desc: bound === "max" ? 1 : null,
  });
  const ofWhich = params().where || params().q ? "Of the rows that match, it keeps " : "Keeps ";
  return [
    h(
      "p.outcome",
      { role: "status" },
      ofWhich,
      h("b.kept-text", amount(kept, unit)),
      ` (${+(100 * share).toFixed(1)}%), and drops `,
      h("b.lost-text", amount(dropped, unit)),
      condition.missing === "keep" ? ". Rows with no value stay." : ".",
    ),
    emptied.length > 0 &&
      h("p.notice", `This leaves no row in ${emptied.join(" or ")}, and an empty split stops a build.`),
    line
      ? h(
          ".line",
          h("code", line),
          h("button.primary", { onclick: copy }, "Copy"),
          h("a.button", { href: rows }, "List these rows"),
        )
      : note("No row could meet both this bound and the other one on this field."),
    h(".sides", bound === "min" ? sides : sides.reverse()),
  ];
}
