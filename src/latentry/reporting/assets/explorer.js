// Each control shows one cell of a grid of images that were decoded beforehand.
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

for (const [name, strip] of Object.entries(sliders)) {
  const [canvas, select, input, output] = ["canvas", "select", "input", "output"].map((tag) =>
    document.querySelector(`#${name} ${tag}`));
  // Otherwise Back restores them after the image is drawn, and fires no event.
  input.autocomplete = select.autocomplete = "off";
  cells(canvas, strip.grid, strip.steps, strip.paths.length, (show) => {
    input.oninput = select.onchange = () => {
      const [, low, high] = strip.paths[select.selectedIndex];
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
const MARGIN = 0.04; // the share of the map that lies outside the decoded range, on each side
cells(document.querySelector("#plane .decoded"), plane.grid, plane.steps, plane.steps, (show) => {
  const pen = map.getContext("2d");
  const last = plane.steps - 1;
  const [[left, right], [bottom, top]] = plane.ranges;
  const dot = (x, y, radius) => {
    const [across, down] = [(x - left) / (right - left), (top - y) / (top - bottom)].map(
      (share) => MARGIN + (1 - 2 * MARGIN) * share);
    pen.beginPath();
    pen.arc(across * map.width, down * map.height, radius, 0, 2 * Math.PI);
  };
  const clamp = (cell) => Math.max(0, Math.min(last, Math.round(cell)));
  const cellAt = (event) => [event.offsetX / map.clientWidth, event.offsetY / map.clientHeight].map(
    (share) => clamp(((share - MARGIN) / (1 - 2 * MARGIN)) * last));
  let column, row, pinned = false;

  function move(toColumn, toRow) {
    [column, row] = [clamp(toColumn), clamp(toRow)];
    const [x, y] = [left + ((right - left) * column) / last, top - ((top - bottom) * row) / last];
    pen.clearRect(0, 0, map.width, map.height);
    plane.points.forEach((point, number) => {
      pen.fillStyle = plane.colours[number];
      dot(...point, plane.points.length > 300 ? 3.5 : 7);
      pen.fill();
    });
    pen.strokeStyle = pen.fillStyle = getComputedStyle(map).color;
    pen.lineWidth = 4;
    dot(x, y, 13);
    pen.stroke();
    if (pinned) pen.fill();
    show(column, row);
    document.querySelector("#plane output").textContent = `(${x.toFixed(2)}, ${y.toFixed(2)})${pinned ? " pinned" : ""}`;
  }

  map.onpointermove = (event) => {
    if (!pinned || event.buttons) move(...cellAt(event));
  };
  map.onpointerdown = (event) => {
    const [toColumn, toRow] = cellAt(event);
    pinned = !(pinned && toColumn === column && toRow === row);
    move(toColumn, toRow);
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
