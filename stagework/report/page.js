// Sorting and filtering. Without this script, the tables are still shown whole.
const FEWEST_ROWS_TO_FILTER = 6;
const collator = new Intl.Collator(undefined, { numeric: true });
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const textOf = (row, column) => row.cells[column].textContent;

// A long name breaks better after an underscore or a slash than within a word.
for (const cell of document.querySelectorAll("td.name")) {
  cell.replaceChildren(...cell.textContent.split(/(?<=[_/])/).flatMap((part) => [part, make("wbr")]));
}

for (const image of document.images) {
  image.title = "Click for its full size";
  image.addEventListener("click", () => image.classList.toggle("whole"));
}

function makeSortable(table) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.replaceChildren(make("button", { textContent: heading.textContent }));
    heading.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((other) => (other.ariaSort = null));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const compare = heading.classList.contains("number")
        ? (a, b) => parseFloat(a) - parseFloat(b)
        : collator.compare;
      const rows = [...table.tBodies[0].rows].map((row) => [textOf(row, column), row]);
      // Empty cells come last in both directions.
      rows.sort(([a], [b]) => (a && b ? sign * compare(a, b) : !a - !b));
      table.tBodies[0].replaceChildren(...rows.map(([, row]) => row));
    });
  });
}

// Returns the table's menus by their columns' names.
function addFilters(table) {
  const rows = [...table.tBodies[0].rows];
  const names = [...table.tHead.rows[0].cells].map((heading) => heading.textContent);
  const search = make("input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  const count = make("output", { className: "note" });
  const menus = {};
  const ofExamples = names.includes("id") && !names.includes("residual");
  for (const name of ["label", "predicted"].filter((own) => ofExamples && names.includes(own))) {
    const values = new Set(rows.map((row) => textOf(row, names.indexOf(name))).filter(Boolean));
    menus[name] = make("select", { ariaLabel: name });
    menus[name].append(new Option(`${name}: any`, ""));
    menus[name].append(...[...values].sort(collator.compare).map((own) => new Option(own, own)));
  }
  const update = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
      const isChosen = ([name, menu]) => !menu.value || menu.value === textOf(row, names.indexOf(name));
      row.hidden = !words.every((word) => text.includes(word)) || !Object.entries(menus).every(isChosen);
    }
    count.textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} listed`;
  };
  const filters = make("div", { className: "filters", id: `${table.parentElement.id}-filters` });
  filters.append(search, ...Object.values(menus), count);
  filters.addEventListener("input", update);
  table.parentElement.before(filters);
  update();
  return menus;
}

// A click on a confused pair shows its mistakes, if they are among those listed.
function leadFromPairs(pairs, { label, predicted }) {
  pairs.classList.add("leads");
  pairs.before(make("p", { className: "note", textContent: "Click a pair to see its mistakes." }));
  for (const row of pairs.querySelectorAll("tbody tr")) {
    row.addEventListener("click", () => {
      [label, predicted].forEach((menu, column) => {
        const value = textOf(row, column);
        if (![...menu.options].some((option) => option.value === value)) menu.append(new Option(value, value));
        menu.value = value;
      });
      label.parentElement.querySelector("input").value = "";
      label.dispatchEvent(new Event("input", { bubbles: true }));
      label.scrollIntoView();
    });
  }
}

for (const table of document.querySelectorAll("[data-sortable]")) {
  const id = table.parentElement.id;
  makeSortable(table);
  if (id === "mistakes" || (id !== "pairs" && table.rows.length > FEWEST_ROWS_TO_FILTER)) {
    const menus = addFilters(table);
    const pairs = document.getElementById("pairs");
    if (id === "mistakes" && pairs && menus.predicted) leadFromPairs(pairs, menus);
  }
}
