// Runs in the browser. It keeps the windows in order, and draws the table of runs.
// Every text window imports it, so it also works on a server that hucc did not start.

const ROWS_A_PAGE = 100;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Visdom gives a window whatever room there was when it arrived, or the place and size that a window
// of that name once had. Here they flow in a fixed order, and the browser resizes them.
document.head.append(element("style", {}, `
.layout:has(> [data-window]) { display: flex; flex-wrap: wrap; gap: 10px; padding: 10px }
.layout:has(> [data-window]) > .react-grid-item {
  position: relative !important; transform: none !important; transition: none; order: 99999;
}
.layout:has(> [data-window]) > .hidden-window, [data-window] > .react-resizable-handle { display: none }
[data-window] { width: auto !important; height: auto !important }
[data-window] .window { position: relative; resize: both; max-width: calc(100vw - 35px) }
:where([data-window]) :is(div, p, a, td, span, text, tspan, input) { font-weight: normal }
.hucc .claim { font-weight: bold }
.hucc p + .note { margin-top: .9em }
.hucc > table td:last-child { overflow-wrap: anywhere; min-width: 120px }
hucc-runs { display: flex; flex-direction: column; height: 100% }
hucc-runs > div { display: flex; flex-wrap: wrap; gap: 2px 10px; align-items: baseline }
hucc-runs > div > :is(input, button) { font: inherit; border: 1px solid #bbb; padding: 1px 6px }
hucc-runs > section { overflow: auto; margin-top: 4px }
.hucc hucc-runs table { margin: 0 }
hucc-runs th { position: sticky; top: 0; background: #f0f0f0; white-space: nowrap }
hucc-runs th button { all: unset; cursor: pointer; font-weight: bold }
hucc-runs th button:focus-visible { outline: auto }
hucc-runs th[aria-sort=ascending]::after { content: " ▲" }
hucc-runs th[aria-sort=descending]::after { content: " ▼" }
hucc-runs td { white-space: nowrap }
hucc-runs td.long { white-space: normal; overflow-wrap: anywhere; min-width: 260px }
.hucc hucc-runs .failed td:nth-child(2) { color: #c00; font-weight: bold }
`));

const resized = new ResizeObserver(entries => {
  for (const {target} of entries) {
    const plot = target.querySelector(".js-plotly-plot");
    const drawn = plot?.querySelector("svg");
    if (!drawn || !plot.offsetWidth) continue;
    const gaps = [drawn.clientWidth - plot.offsetWidth, drawn.clientHeight - plot.offsetHeight];
    if (Math.hypot(...gaps) > 8) Plotly.Plots.resize(plot);
  }
});

function arrange() {
  for (const item of document.querySelectorAll(".layout > .react-grid-item")) {
    const plot = item.querySelector(".js-plotly-plot");
    const label = item.querySelector("hucc-window")?.dataset ?? plot?.layout?.meta;
    if (!label?.name) continue;
    item.dataset.window = label.name;
    item.style.order = sessionStorage.getItem(`hucc ${label.name}`) ?? 2 * label.place;
    item.querySelector(".bar").draggable = true;
    const frame = item.querySelector(".window");
    if (frame.dataset.size !== label.size) {
      frame.dataset.size = frame.style.cssText = label.size;
      resized.observe(frame);
    }
  }
}
new MutationObserver(arrange).observe(document.body, {childList: true, subtree: true});
arrange();

// A window that is dragged by its bar onto another goes past that one, for this tab.
const windowOf = event => event.target.closest?.("[data-window]");
let dragged = null;
addEventListener("mousedown", event => {
  if (event.target.closest?.("[data-window] .bar")) event.stopPropagation();  // Visdom's own drag
}, true);
addEventListener("dragstart", event => { dragged = event.target.matches?.(".bar") && windowOf(event); });
addEventListener("dragover", event => { if (dragged && windowOf(event)) event.preventDefault(); });
addEventListener("drop", event => {
  if (!dragged || !windowOf(event)) return;
  const [from, to] = [dragged, windowOf(event)].map(item => Number(item.style.order));
  sessionStorage.setItem(`hucc ${dragged.dataset.window}`, to + Math.sign(to - from));
  arrange();
});

// A run's page is sent once its environment exists, so a link to it makes that first.
addEventListener("click", async event => {
  const link = event.target.closest?.("hucc-runs td a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  await fetch(link.href, {method: "POST", body: JSON.stringify({eid: link.dataset.env})});
  location.assign(link.href);
});

// Each refresh replaces a window's content. These outlast it, by the window's name.
const scrolls = new Map(), tables = new Map();

function keepScroll(box, name) {
  box.scrollTo(...scrolls.get(name) ?? [0, 0]);
  box.onscroll = () => box.isConnected && scrolls.set(name, [box.scrollLeft, box.scrollTop]);
}

// A cell is a text, or a text and the number by which it sorts.
const textOf = cell => Array.isArray(cell) ? cell[0] : cell;
const collator = new Intl.Collator("en", {numeric: true});

function compare(a, b, sign) {
  const kind = cell => Array.isArray(cell) ? 0 : cell ? 1 : 2;  // numbers first, and blanks last
  return kind(a) - kind(b) || sign * (kind(a) ? collator.compare(a, b) : a[1] - b[1]);
}

class Table {
  sorted = null;  // the heading of the column
  sign = 1;
  page = 0;
  isTyping = false;

  constructor(name) {
    this.name = `${name} table`;
    const button = (text, step) => element("button", {onclick: () => this.turnTo(this.page + step)}, text);
    [this.back, this.next] = [button("previous", -1), button("next", 1)];
    this.count = element("span");
    this.box = element("section");
    this.filter = element("input", {
      type: "search", size: 36, placeholder: "filter, such as: failed seed=1", ariaLabel: "filter",
      oninput: () => this.turnTo(0),
      onfocus: () => { this.isTyping = true; },
      onblur: () => setTimeout(() => { this.isTyping = document.activeElement === this.filter; }),
    });
  }

  attach(host) {
    ({header: this.header, rows: this.rows} = JSON.parse(host.querySelector("script").text));
    host.querySelector("div").prepend(this.filter, this.back, this.next, this.count);
    host.append(this.box);
    for (const kind of ["keydown", "keypress", "keyup"]) {
      host.addEventListener(kind, event => event.stopPropagation());  // Visdom would swallow it
    }
    this.draw();
    if (this.isTyping) this.filter.focus({preventScroll: true});
  }

  turnTo(page) {
    this.page = page;
    scrolls.set(this.name, [this.box.scrollLeft, 0]);
    this.draw();
  }

  // The word KEY=VALUE must equal a cell of that column. Any other may be a part of any cell.
  matches(cells, word) {
    return cells.some((cell, column) => textOf(cell).toLowerCase().includes(word)
      || `${this.header[column]}=${textOf(cell)}`.toLowerCase() === word);
  }

  draw() {
    const words = this.filter.value.toLowerCase().match(/\S+/g) ?? [];
    const rows = this.rows.filter(([, cells]) => words.every(word => this.matches(cells, word)));
    const column = this.header.indexOf(this.sorted);
    if (column >= 0) rows.sort(([, a], [, b]) => compare(a[column], b[column], this.sign));
    const last = Math.max(0, Math.ceil(rows.length / ROWS_A_PAGE) - 1);
    this.page = Math.min(this.page, last);
    const start = this.page * ROWS_A_PAGE, shown = rows.slice(start, start + ROWS_A_PAGE);
    const [from, to, all] = [start + 1, start + shown.length, rows.length].map(n => n.toLocaleString("en"));
    this.count.textContent = last ? `${from} to ${to} of ${all}` : words.length ? `${all} found` : "";
    this.back.hidden = this.next.hidden = !last;
    [this.back.disabled, this.next.disabled] = [this.page === 0, this.page === last];
    const head = element("thead", {}, element("tr", {}, ...this.header.map(text => this.heading(text))));
    this.box.replaceChildren(element("table", {}, head, element("tbody", {}, ...shown.map(row))));
    keepScroll(this.box, this.name);
  }

  heading(text) {
    const isSorted = text === this.sorted;
    const onclick = () => {
      [this.sorted, this.sign] = [text, isSorted ? -this.sign : 1];
      this.turnTo(0);
    };
    const ariaSort = isSorted ? (this.sign > 0 ? "ascending" : "descending") : null;
    return element("th", {onclick, ariaSort}, element("button", {}, text));
  }
}

function row([env, cells]) {
  const [name, ...others] = cells.map(textOf);
  const link = element("a", {href: `/env/${env}`}, name);
  link.dataset.env = env;
  const rest = others.map(text => element("td", text.length > 40 ? {className: "long"} : {}, text));
  return element("tr", others[0] === "failed" ? {className: "failed"} : {}, element("td", {}, link), ...rest);
}

customElements.define("hucc-window", class extends HTMLElement {
  connectedCallback() {
    const name = this.dataset.name, host = this.querySelector("hucc-runs");
    if (host && !tables.has(name)) tables.set(name, new Table(name));
    if (host) tables.get(name).attach(host);
    keepScroll(this, name);
  }
});
