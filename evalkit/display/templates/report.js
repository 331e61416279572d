// Adds search, filters and sorting to the row table, which is complete without them.
for (const box of document.querySelectorAll(".ek-browse")) {
  const body = box.querySelector("tbody");
  const heads = [...box.querySelectorAll("th")];
  const fold = (text) => text.normalize("NFKC").toLowerCase();
  const rows = [...body.rows].map((row) => ({ row, text: fold([...row.cells].map((cell) => cell.textContent).join("\n")) }));
  const make = (tag, settings) => Object.assign(document.createElement(tag), settings);
  const choice = (ariaLabel, options) => {
    const select = make("select", { ariaLabel });
    for (const [value, label] of options) select.add(new Option(label, value));
    return select;
  };
  const scored = heads.filter((head) => "outcome" in rows[0].row.cells[head.cellIndex].dataset);
  const groupsOf = (row) => [...row.cells[0].querySelectorAll(".ek-field")].map((group) => group.textContent);
  const groups = [...new Set(rows.flatMap(({ row }) => groupsOf(row)))].sort();
  const search = make("input", { type: "search", placeholder: "Search the rows", ariaLabel: "Search" });
  const evaluator = choice("Evaluator", [["", "Any evaluator"], ...scored.map((head) => [head.cellIndex, head.textContent])]);
  const outcome = choice("Outcome", [["", "Any outcome"], ...["fail", "error", "missing", "skipped", "pass"].map((o) => [o, o])]);
  const slice = choice("Slice", [["", "Any slice"], ...groups.map((group) => [group, group])]);
  const count = make("output");
  const controls = make("div", { className: "ek-controls" });
  controls.append(search, evaluator, outcome, ...(groups.length ? [slice] : []), count);
  box.before(controls);

  const filter = () => {
    const sought = fold(search.value);
    for (const { row, text } of rows) {
      const cells = evaluator.value ? [row.cells[evaluator.value]] : [...row.cells];
      row.hidden =
        !text.includes(sought) ||
        (outcome.value !== "" && !cells.some((cell) => cell.dataset.outcome === outcome.value)) ||
        (slice.value !== "" && !groupsOf(row).includes(slice.value));
    }
    count.value = `${rows.filter(({ row }) => !row.hidden).length} of ${rows.length} rows`;
  };
  controls.addEventListener("input", filter);
  filter();

  const compareText = new Intl.Collator(undefined, { numeric: true }).compare;
  for (const head of heads) {
    const button = make("button", { textContent: head.textContent });
    head.replaceChildren(button, make("span", { textContent: head.textContent })); // a button is not printed on later pages
    button.addEventListener("click", () => {
      const sign = head.ariaSort === "ascending" ? -1 : 1;
      for (const other of heads) other.ariaSort = null;
      head.ariaSort = sign > 0 ? "ascending" : "descending";
      const cell = ({ row }) => row.cells[head.cellIndex];
      rows.sort((one, two) => {
        const [a, b] = [cell(one).dataset.sort, cell(two).dataset.sort];
        if (a === undefined) return sign * compareText(cell(one).textContent, cell(two).textContent);
        return a === "" || b === "" ? (a === "") - (b === "") : sign * (a - b); // rows with no score stay last
      });
      body.append(...rows.map(({ row }) => row));
    });
  }
}
