// Adds search, filters and sorting to the row table, which is complete without them.
const words = JSON.parse(document.querySelector("main").dataset.words);
const say = (message) => words[message];
const make = (tag, settings) => Object.assign(document.createElement(tag), settings);
const fold = (text) => text.normalize("NFKC").toLowerCase();
const compareText = new Intl.Collator(undefined, { numeric: true }).compare;
const groupsOf = (row) => [...row.cells[0].querySelectorAll(".ek-field")].map((group) => group.textContent);
const outcomes = { fail: say("fail"), error: say("error"), missing: say("missing"), skipped: say("skipped"), pass: say("pass") };
const flips = { regressed: say("regressed"), improved: say("improved") };

function choice(ariaLabel, options) {
  const select = make("select", { ariaLabel });
  for (const [value, label] of options) select.add(new Option(label, value));
  return select;
}

// The row's id, groups, question and answers, without our own labels and the judges' reasons.
function ownText(row) {
  const copy = row.cloneNode(true);
  for (const ours of copy.querySelectorAll(".ek-label, summary, i, [data-outcome] > :not(.ek-words), td:first-child .ek-field")) ours.replaceWith(" ");
  for (const part of copy.querySelectorAll("td, details, .ek-field")) part.prepend(" ");
  return fold([copy.textContent, ...groupsOf(row).map((group) => group.slice(group.indexOf(": ") + 1))].join(" "));
}

for (const box of document.querySelectorAll(".ek-browse")) {
  const body = box.querySelector("tbody");
  const heads = [...box.querySelectorAll("th")];
  const rows = [...body.rows].map((row) => ({ row, text: ownText(row) }));
  const scored = heads.filter((head) => "outcome" in rows[0].row.cells[head.cellIndex].dataset);
  const groups = [...new Set(rows.flatMap(({ row }) => groupsOf(row)))].sort();
  const kinds = Object.entries({ ...(box.querySelector("[data-flip]") ? flips : {}), ...outcomes });
  const orders = heads.flatMap((head) => [[`${head.cellIndex} 1`, `${head.textContent} ↑`], [`${head.cellIndex} -1`, `${head.textContent} ↓`]]);

  const search = make("input", { type: "search", placeholder: say("Search the rows"), ariaLabel: say("Search") });
  const evaluator = choice(say("Evaluator"), [["", say("Any evaluator")], ...scored.map((head) => [head.cellIndex, head.textContent])]);
  const outcome = choice(say("Outcome"), [["", say("Any outcome")], ...kinds]);
  const slice = choice(say("Slice"), [["", say("Any slice")], ...groups.map((group) => [group, group])]);
  const order = choice(say("Sort by"), [["", say("Unsorted")], ...orders]);
  const count = make("output");
  const controls = make("div", { className: "ek-controls" });
  controls.append(search, evaluator, outcome, ...(groups.length ? [slice] : []), order, count);
  box.before(controls);

  const filter = () => {
    const sought = fold(search.value).split(/\s+/);
    for (const { row, text } of rows) {
      const cells = evaluator.value ? [row.cells[evaluator.value]] : [...row.cells];
      row.hidden =
        !sought.every((word) => text.includes(word)) ||
        (outcome.value !== "" && !cells.some(({ dataset }) => [dataset.outcome, dataset.flip].includes(outcome.value))) ||
        (slice.value !== "" && !groupsOf(row).includes(slice.value));
    }
    const shown = rows.filter(({ row }) => !row.hidden).length;
    box.classList.toggle("ek-filtered", shown < rows.length);
    count.value = say("{shown} of {all} rows").replace("{shown}", shown).replace("{all}", rows.length);
  };
  controls.addEventListener("input", filter);
  filter();

  const sort = () => {
    const [column, sign] = order.value.split(" ").map(Number);
    const byColumn = (one, two) => {
      const [a, b] = [one.cells[column].dataset.sort, two.cells[column].dataset.sort];
      if (a === undefined) return sign * compareText(one.cells[column].textContent, two.cells[column].textContent);
      return a === "" || b === "" ? (a === "") - (b === "") : sign * (a - b); // rows with no score stay last
    };
    for (const head of heads) head.ariaSort = sign && head.cellIndex === column ? (sign > 0 ? "ascending" : "descending") : null;
    body.append(...rows.map(({ row }) => row).sort(sign ? byColumn : () => 0));
  };
  order.addEventListener("input", sort);
  for (const head of heads) {
    const button = make("button", { textContent: head.textContent });
    head.replaceChildren(button, make("span", { textContent: head.textContent })); // a button is not printed on later pages
    button.addEventListener("click", () => {
      order.value = `${head.cellIndex} ${head.ariaSort === "ascending" ? -1 : 1}`;
      sort();
    });
  }
}
