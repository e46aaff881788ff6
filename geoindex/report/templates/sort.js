// Sorts the table of answers by a cell's data-value, or else by its text. Empty cells come last.
const table = document.getElementById("answers");
const collator = new Intl.Collator(undefined, { numeric: true });
const getText = cell => cell.textContent.replace(cell.querySelector("i")?.textContent ?? "", "").trim();

table?.tHead.addEventListener("click", event => {
  const header = event.target.closest("th");
  if (!header) return;
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const cell of header.parentNode.cells) cell.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const cells = Array.from(table.tBodies[0].rows, row => row.cells[header.cellIndex]);
  cells.sort((a, b) => !getText(a) - !getText(b)
    || sign * (a.dataset.value - b.dataset.value || collator.compare(getText(a), getText(b))));
  table.tBodies[0].append(...cells.map(cell => cell.parentNode));
});
