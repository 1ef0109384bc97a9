// Each control shows one cell of a grid of pictures that were decoded beforehand.
function cells(canvas, source, columns, rows, ready) {
  const grid = new Image();
  grid.onload = () => {
    const [width, height] = [grid.width / columns, grid.height / rows];
    Object.assign(canvas, { width, height });
    ready((column, row) =>
      canvas.getContext("2d").drawImage(grid, column * width, row * height, width, height, 0, 0, width, height));
  };
  grid.src = source;
}

for (const [name, strip] of Object.entries(strips)) {
  const [canvas, select, input, output] = ["canvas", "select", "input", "output"].map((tag) =>
    document.querySelector(`#${name} ${tag}`));
  // Otherwise Back restores them after the image is drawn, and fires no event.
  input.autocomplete = select.autocomplete = "off";
  cells(canvas, strip.grid, strip.steps, strip.rows.length, (show) => {
    input.oninput = select.onchange = () => {
      const [low, high] = strip.ends;
      show(input.valueAsNumber, select.selectedIndex);
      output.textContent = `at ${(low + ((high - low) * input.valueAsNumber) / (strip.steps - 1)).toFixed(2)}`;
    };
    input.oninput();
  });
}

// On a narrow screen each row of a wide table becomes a block, whose cells need their headings.
for (const table of document.querySelectorAll(".wide table")) {
  for (const cell of table.querySelectorAll("th, td")) cell.dataset.heading = table.rows[0].cells[cell.cellIndex].textContent;
}

const map = document.querySelector("#plane .map");
const REACH = 3.4; // the map shows a little more than the decoded square, which runs from -3 to 3
cells(document.querySelector("#plane .decoded"), plane.grid, plane.steps, plane.steps, (show) => {
  const pen = map.getContext("2d");
  const last = plane.steps - 1;
  const toMap = (x, y) => [((x / REACH + 1) * map.width) / 2, ((1 - y / REACH) * map.height) / 2];
  const dot = (x, y, radius) => {
    pen.beginPath();
    pen.arc(...toMap(x, y), radius, 0, 2 * Math.PI);
  };
  let column, row;

  function move(toColumn, toRow) {
    [column, row] = [toColumn, toRow].map((cell) => Math.max(0, Math.min(last, Math.round(cell))));
    const [x, y] = [(6 * column) / last - 3, 3 - (6 * row) / last];
    pen.clearRect(0, 0, map.width, map.height);
    plane.points.forEach((point, number) => {
      pen.fillStyle = plane.colours[number];
      dot(...point, plane.points.length > 300 ? 3.5 : 7);
      pen.fill();
    });
    pen.lineWidth = 4;
    dot(x, y, 13);
    pen.stroke();
    show(column, row);
    document.querySelector("#plane output").textContent = `(${x.toFixed(2)}, ${y.toFixed(2)})`;
  }

  map.onpointermove = map.onpointerdown = (event) => {
    const cell = (share) => ((REACH * (2 * share - 1) + 3) * last) / 6;
    move(cell(event.offsetX / map.clientWidth), cell(event.offsetY / map.clientHeight));
  };
  map.onkeydown = (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (step) {
      event.preventDefault();
      move(column + step[0], row + step[1]);
    }
  };
  move(last / 2, last / 2);
});
