// Draw, delete and save boxes. A box is {image, edges}: xmin, ymin, xmax and ymax, in whole pixels of its image.
const get = id => document.getElementById(id), frame = get("frame"), stage = get("stage");
const {views, cells, constants, file} = JSON.parse(get("data").textContent);
const CLOSEST = 16;  // pixels of the screen to one of the image, at the greatest zoom
const SHORTEST_DRAG = 4;  // pixels of the screen; anything less is a click or a tap
const earlier = [];  // for each change, the boxes before it and the image that it was on
let boxes = [], saved = boxes, opened, view, selected, drag;

{% include "zoom.js" %}

function openImage(at) {
  view = views[opened = at];
  selected = drag = undefined;
  stage.setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
  get("picture").setAttribute("href", view.picture);
  get("number").textContent = at + 1;
  get("name").textContent = view.name;
  get("previous").disabled = at === 0;
  get("next").disabled = at === views.length - 1;
  get("zoom").max = Math.max(1, Math.log2(CLOSEST * Math.max(view.width / frame.offsetWidth, view.height / frame.offsetHeight)));
  zoomTo(get("zoom").valueAsNumber);
  show();
}

function show() {
  const here = boxes.filter(box => box.image === opened);
  get("boxes").replaceChildren(...here.concat(drag?.box ?? []).map(box => {
    const rect = document.createElementNS(stage.namespaceURI, "rect"), [x, y, right, bottom] = box.edges;
    for (const [name, value] of Object.entries({x, y, width: right - x, height: bottom - y})) rect.setAttribute(name, value);
    rect.classList.toggle("selected", box === selected);
    return rect;
  }));
  get("count").textContent = `${boxes.length} box${boxes.length === 1 ? "" : "es"}, ${here.length} in this image`;
  get("delete").disabled = !selected;
  get("undo").disabled = !earlier.length;
  get("save").disabled = !boxes.length;
}

function change(newBoxes) {
  earlier.push({boxes, image: opened});
  boxes = newBoxes;
  selected = undefined;
}

// Where the pointer is, in the image's pixels and within its edges.
function pointOf({clientX, clientY}) {
  const {x, y} = new DOMPoint(clientX, clientY).matrixTransform(stage.getScreenCTM().inverse());
  return [Math.min(Math.max(x, 0), view.width), Math.min(Math.max(y, 0), view.height)];
}

const areaOf = ({edges: [left, top, right, bottom]}) => (right - left) * (bottom - top);

// The smallest, since a box may lie inside another.
function boxAt([x, y]) {
  const holds = ({image, edges: [left, top, right, bottom]}) => image === opened && left <= x && x <= right && top <= y && y <= bottom;
  return boxes.filter(holds).sort((a, b) => areaOf(a) - areaOf(b))[0];
}

stage.onpointerdown = event => {
  // A second finger, or another button, calls the box off.
  drag = event.isPrimary && event.button === 0 && !get("moving").checked ? {press: event, start: pointOf(event)} : undefined;
  if (drag) stage.setPointerCapture(event.pointerId);
  show();
};
stage.onpointermove = event => {
  if (get("moving").checked && event.buttons === 1 && event.pointerType === "mouse") frame.scrollBy(-event.movementX, -event.movementY);
  if (!drag) return;
  const [[x0, y0], [x1, y1]] = [drag.start, pointOf(event)];
  const edges = [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)].map(Math.round);
  const isLong = Math.hypot(event.clientX - drag.press.clientX, event.clientY - drag.press.clientY) >= SHORTEST_DRAG;
  drag.box = isLong ? {image: opened, edges} : undefined;
  show();
};
stage.onpointerup = stage.onpointercancel = event => {
  if (drag && event.type === "pointerup") {
    if (drag.box && areaOf(drag.box)) change([...boxes, drag.box]);
    else selected = boxAt(drag.start);
  }
  drag = undefined;
  show();
};
frame.onwheel = event => {
  if (!event.ctrlKey) return;  // a pinch on a touchpad sets it too
  event.preventDefault();
  const corner = frame.getBoundingClientRect();
  zoomTo(get("zoom").valueAsNumber - event.deltaY / 200, event.clientX - corner.left, event.clientY - corner.top);
};

get("previous").onclick = () => openImage(opened - 1);
get("next").onclick = () => openImage(opened + 1);
get("moving").onchange = ({target}) => stage.classList.toggle("moving", target.checked);
get("delete").onclick = () => {
  change(boxes.filter(box => box !== selected));
  show();
};
get("undo").onclick = () => {
  const last = earlier.pop();
  boxes = last.boxes;
  openImage(last.image);
};
document.onkeydown = ({key, ctrlKey, metaKey}) => {
  if (key === "Delete" || key === "Backspace") get("delete").click();
  if (key === "z" && (ctrlKey || metaKey)) get("undo").click();
};

get("save").onclick = () => {
  const header = ["image", "xmin", "ymin", "xmax", "ymax", ...Object.keys(constants)];
  const rows = boxes.map(({image, edges}) => [`"${cells[image].replaceAll('"', '""')}"`, ...edges, ...Object.values(constants)]);
  const table = new Blob([header, ...rows].map(row => `${row.join(",")}\n`), {type: "text/csv"});
  Object.assign(document.createElement("a"), {href: URL.createObjectURL(table), download: file}).click();
  saved = boxes;
};
window.onbeforeunload = event => {
  if (boxes.length && boxes !== saved) event.preventDefault();
};
openImage(0);
