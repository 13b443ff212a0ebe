// Makes elements, and spells amounts. Users' text only ever becomes a text node or a property, never markup.

/** `h("td.number", {title}, "text", child)`. A child that is null or false is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const { style = {}, ...properties } = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(properties)) {
    if (!name.includes("-")) element[name] = value;
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(
    ...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""),
  );
  return element;
}

/** A drop-down of `[value, label]` pairs. */
export function choice(label, options, chosen, onchange) {
  const listed = options.map(([value, text]) => h("option", { value, selected: `${value}` === `${chosen}` }, text));
  return h("select", { "aria-label": label, onchange: (event) => onchange?.(event.target.value) }, listed);
}

export const note = (...children) => h("p.quiet", ...children);
export const empty = (...children) => h("p.empty", ...children);
export const percent = (share) => `${100 * share}%`;
export const bar = (share, tone = "kept") => h(".track", h(`.${tone}`, { style: { width: percent(share || 0) } }));

export const count = (value) => value.toLocaleString("en-US");
export const plural = (value, noun) => `${count(value)} ${value === 1 ? noun.replace(/s$/, "") : noun}`;
export const number = (value) => `${Number.isInteger(value) ? value : +value.toPrecision(5)}`;
export const shown = (value) => (typeof value === "number" ? number(value) : (value ?? ""));
export const date = (created) => (created ? `${created.slice(0, 16).replace("T", " ")} UTC` : "");

export function time(seconds) {
  const size = Math.abs(seconds);
  if (size >= 3600) return `${count(+(seconds / 3600).toFixed(size < 360000 ? 2 : 0))} h`;
  return size >= 60 ? `${(seconds / 60).toFixed(1)} min` : `${+seconds.toFixed(1)} s`;
}

export function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0").replace(/\.0$/, "")}`;
}

/** Says how much some rows are, in the unit of their kind. */
export function amount({ rows, seconds }, unit) {
  return unit === "hours" ? `${time(seconds)} in ${plural(rows, "rows")}` : plural(rows, unit);
}
