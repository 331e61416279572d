// Adds search, filters and sorting to the tables of rows, which are complete without them.
const words = JSON.parse(document.querySelector("main").dataset.words);
const say = (message, facts = {}) => words[message].replace(/\{(\w+)\}/g, (_, name) => facts[name]);
const make = (tag, settings) => Object.assign(document.createElement(tag), settings);
const fold = (text) => text.normalize("NFKC").toLowerCase();
const groupsOf = (row) => [...row.cells[0].querySelectorAll(".ek-field")].map((group) => group.textContent);
const resultsOf = (row, name) => [...row.querySelectorAll("[data-outcome]")].filter(({ dataset }) => !name || dataset.name === name);
const outcomes = { fail: say("fail"), error: say("error"), missing: say("missing"), skipped: say("skipped"), pass: say("pass") };
const flips = { regressed: say("regressed"), improved: say("improved") };

function choice(ariaLabel, options) {
  const select = make("select", { ariaLabel });
  for (const [value, label] of options) select.add(new Option(label, value));
  return select;
}

// The row's id, groups, texts and reasons, without our own labels.
function ownText(row) {
  const copy = row.cloneNode(true);
  for (const ours of copy.querySelectorAll(".ek-label, .ek-badge, summary, i, td:first-child .ek-field")) ours.replaceWith(" ");
  for (const part of copy.querySelectorAll("td, details, .ek-field")) part.prepend(" ");
  return fold([copy.textContent, ...groupsOf(row).map((group) => group.slice(group.indexOf(": ") + 1))].join(" "));
}

// Returns a function that shows only the rows of a theme or a slice.
function addControls(box) {
  const body = box.querySelector("tbody");
  const rows = [...body.rows].map((row) => ({ row, id: fold(row.cells[0].firstChild?.textContent ?? ""), text: ownText(row) }));
  const ids = new Set(rows.map(({ id }) => id));
  const names = resultsOf(rows[0].row).map(({ dataset }) => dataset.name);
  const groups = [...new Set(rows.flatMap(({ row }) => groupsOf(row)))].sort();
  const kinds = Object.entries({ ...(box.querySelector("[data-flip]") ? flips : {}), ...outcomes });
  const orders = names.flatMap((name) => [[`+${name}`, `${name} ↑`], [`-${name}`, `${name} ↓`]]);
  const anyName = box.classList.contains("ek-sides") ? say("Any variant") : say("Any evaluator");

  const search = make("input", { type: "search", placeholder: say("Search for words, or a list of ids"), ariaLabel: say("Search") });
  const name = choice(anyName, [["", anyName], ...names.map((name) => [name, name])]);
  const outcome = choice(say("Outcome"), [["", say("Any outcome")], ...kinds]);
  const slice = choice(say("Slice"), [["", say("Any slice")], ...groups.map((group) => [group, group])]);
  const order = choice(say("Sort by"), [["", say("Unsorted")], ...orders]);
  const reset = make("button", { textContent: say("Show all") });
  const status = make("output");
  const controls = make("div", { className: "ek-controls" });
  controls.append(search, name, outcome, ...(groups.length ? [slice] : []), order, reset);
  box.before(controls, status);
  let picked = null; // the link of a theme or a slice

  const filter = () => {
    const typed = fold(search.value).trim();
    const listed = typed.split(/\s*[,、]\s*/).filter(Boolean);
    const areIds = listed.length > 0 && listed.every((id) => ids.has(id));
    const places = new Set(picked?.dataset.places.split(" "));
    for (const { row, id, text } of rows) {
      const isFound = areIds ? listed.includes(id) : typed.split(/\s+/).every((word) => text.includes(word));
      const hasOutcome = !outcome.value || resultsOf(row, name.value).some(({ dataset }) => [dataset.outcome, dataset.flip].includes(outcome.value));
      const isInSlice = !slice.value || groupsOf(row).includes(slice.value);
      row.hidden = !(isFound && hasOutcome && isInSlice && (!picked || places.has(row.cells[0].dataset.place)));
    }
    const shown = rows.filter(({ row }) => !row.hidden).length;
    const chosen = [outcome.value && name, outcome, slice].filter((select) => select?.value).map((select) => select.selectedOptions[0].text);
    const filters = [picked?.parentElement.closest("tr").cells[0].textContent, picked?.dataset.name, search.value.trim(), ...chosen].filter(Boolean);
    const absent = picked ? picked.dataset.rows - rows.filter(({ row }) => places.has(row.cells[0].dataset.place)).length : 0;
    const notes = [say("{shown} of {all} rows", { shown, all: rows.length }), ...filters];
    status.value = [...notes, ...(absent ? [say("{absent} more are not in this file", { absent })] : [])].join(" · ");
    box.classList.toggle("ek-filtered", filters.length > 0);
    reset.hidden = filters.length === 0;
  };

  const sort = () => {
    const [sign, by] = [order.value[0] === "+" ? 1 : -1, order.value.slice(1)];
    const byScore = (one, two) => {
      const [a, b] = [one, two].map((row) => resultsOf(row, by)[0].dataset.sort);
      return a === "" || b === "" ? (a === "") - (b === "") : sign * (a - b); // rows with no score stay last
    };
    body.append(...rows.map(({ row }) => row).sort(by ? byScore : () => 0));
  };

  const pick = (link) => {
    picked = link;
    for (const control of [search, name, outcome, slice]) control.value = "";
    filter();
    box.closest("details")?.setAttribute("open", "");
    controls.scrollIntoView();
  };
  controls.addEventListener("input", filter);
  order.addEventListener("input", sort);
  reset.addEventListener("click", () => pick(null));
  filter();
  return pick;
}

for (const box of document.querySelectorAll(".ek-browse")) {
  const pick = addControls(box);
  for (const link of box.querySelector("[data-place]") ? document.querySelectorAll("[data-places]") : []) {
    link.replaceChildren(make("button", { textContent: link.textContent, title: say("Show these rows") }));
    link.addEventListener("click", () => pick(link));
  }
}
