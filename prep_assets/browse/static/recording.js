// The view of one recording: a timeline with a lane for each speaker, its rows in order, and its near copies.

import { clock, count, fill, h, note, percent, plural, time } from "./dom.js";
import { whyColumn } from "./drops.js";
import { itemTable, wordsColumn } from "./lists.js";
import { choosable, keyHints } from "./player.js";
import { ask, eventually, params, progress, view } from "./state.js";

export async function drawRecording(overview) {
  const found = await ask("recording");
  const { items } = found;
  const timed = items.filter((item) => item.end != null);
  const dropped = items.filter((item) => item.reason);
  const columns = [
    timed.length > 0 && {
      title: "time",
      style: ".time",
      cell: (item) => item.end != null && `${clock(item.start)}–${clock(item.end)}`,
    },
    items.some((item) => item.speaker) && { title: "speaker", style: ".value", cell: (item) => item.speaker },
    wordsColumn("row"),
    { ...whyColumn, title: "split, or why dropped", cell: (item) => whyColumn.cell(item) || item.split },
  ];
  const counts = `${params().bundle} · ${plural(items.length - dropped.length, "rows")} kept · ${plural(dropped.length, "drops")}`;
  return [
    h("h1", found.uid),
    h(".summary", note(counts, found.is_cut_short && ` · only the first ${count(items.length)} are shown`), keyHints()),
    timed.length > 0 && drawTimeline(timed),
    found.has_tokens && h("section.card.copies", h("h2", "Near copies"), drawCopies(found.is_quick_to_search)),
    h(".plays-on", itemTable(items, columns.filter(Boolean))),
  ];
}

function drawTimeline(items) {
  const length = Math.max(...items.map((item) => item.end));
  const hasSpeakers = items.some((item) => item.speaker);
  const spokenFirst = items.toSorted((a, b) => (hasSpeakers ? !a.speaker - !b.speaker : !b.reason - !a.reason));
  const lanes = Map.groupBy(
    spokenFirst,
    (item) => item.speaker ?? (hasSpeakers ? "(no speaker)" : item.reason ? "dropped" : "kept"),
  );
  const [axis, canvas] = [h(".ticks"), h(".canvas")];
  const scroller = h(".scroller", canvas);

  const stretch = (item) => {
    const title = [`${clock(item.start)}–${clock(item.end)}`, item.reason ?? item.split, item.text]
      .filter(Boolean)
      .join(" · ");
    const style = { left: percent(item.start / length), width: percent((item.end - item.start) / length) };
    const element = choosable(
      h(`button.stretch.${item.reason ? "lost" : "kept"}`, { title, "aria-label": title, style }),
      item,
    );
    element.addEventListener("reveal", () => {
      const from = element.offsetLeft - scroller.scrollLeft;
      if (from < 0 || from > scroller.clientWidth - 20) scroller.scrollLeft += from - 40;
    });
    return element;
  };
  function zoom(times) {
    const middle = (scroller.scrollLeft + scroller.clientWidth / 2) / scroller.scrollWidth || 0;
    const step = [0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800].find((each) => each * 8 * times >= length) ?? 3600;
    const ticks = Array.from({ length: Math.ceil(length / step - 0.3) }, (_, place) => place * step);
    fill(
      axis,
      ticks.map((tick) => h("span", { style: { left: percent(tick / length) } }, clock(tick))),
    );
    canvas.style.width = percent(times);
    scroller.scrollLeft = middle * scroller.scrollWidth - scroller.clientWidth / 2;
  }
  fill(
    canvas,
    [...lanes.values()].map((own) => h(".lane", own.map(stretch))),
    axis,
  );
  zoom(1);

  const oninput = ({ target }) => zoom(2 ** target.value);
  const slider = h("input", {
    type: "range",
    min: 0,
    max: Math.log2(Math.max(length / 20, 2)),
    step: "any",
    value: 0,
    oninput,
  });
  const labels = [...lanes].map(([name, own]) => {
    const seconds = own.reduce((sum, item) => sum + item.end - item.start, 0);
    return h(".lane", { title: name }, h("span", name), h("span.quiet", time(seconds)));
  });
  return h(
    "section.card",
    h(".heading", h("p.legend", h("i.kept"), "kept", h("i.lost"), "dropped"), h("label.quiet", "Zoom ", slider)),
    h(".timeline", h(".labels", labels), scroller),
  );
}

function drawCopies(isQuick) {
  const body = h("div");
  const link = (item) => h("a.to-top", { href: view("recording", { bundle: item.bundle, uid: item.uid }) }, item.uid);
  const columns = [
    { title: "recording", style: ".words", cell: link },
    { title: "bundle", style: ".value", cell: (item) => item.bundle },
    { title: "starts here at", style: ".number", cell: (item) => `${item.offset} s` },
    { title: "likeness", style: ".number", cell: (item) => item.score.toFixed(2) },
    { ...whyColumn, title: "split, or why dropped", cell: (item) => whyColumn.cell(item) || item.split },
  ];
  const onprogress = (done) => fill(body, progress("Comparing it with every recording", done, "parts"));
  const search = () =>
    eventually(
      body,
      async () => {
        const { items, is_cut_short } = await ask("copies", {}, { onprogress });
        return items.length
          ? [itemTable(items, columns), is_cut_short && note("There are more.")]
          : note("None was found in this release.");
      },
      "Searching…",
    );
  return isQuick
    ? search()
    : fill(
        body,
        note(
          h("button", { onclick: search }, "Search the release"),
          " This reads all of its tokens, or their keys, and may take minutes.",
        ),
      );
}
