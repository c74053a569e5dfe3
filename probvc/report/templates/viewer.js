// One image at a time, with the outlines and the list of the objects that count.
const frame = get("frame"), stage = get("stage"), imageCount = all("#counts tbody button").length;
let opened, view;

function openImage(at) {
  rows[opened]?.removeAttribute("aria-current");
  rows[opened = at].setAttribute("aria-current", true);
  view = JSON.parse(get(`view-${at}`).textContent);
  stage.setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
  get("picture").setAttribute("href", view.picture);
  get("region").setAttribute("d", view.region ?? "");
  get("name").textContent = rows[at].cells[0].textContent;
  get("reduced").hidden = !view.reduced;
  get("previous").disabled = at === 0;
  get("next").disabled = at === imageCount - 1;
  zoomTo(get("zoom").valueAsNumber);
  showObjects();
}

const light = outline => get("lit").setAttribute("d", outline);

function addNode(list, title, details, outline) {
  const item = add(list, "li"), button = add(item, "button", `${title} `);
  add(button, "small", details);
  button.onmouseenter = button.onfocus = () => light(outline);
  button.onmouseleave = button.onblur = () => light("");
  button.onclick = () => centreOn(outline);
  return item;
}

// Objects and parts have the numbers that `parse` gives them under this choice.
function showObjects() {
  const {objects, problem} = images[opened];
  let count = 0;
  light("");
  get("drawn").replaceChildren();
  get("objects").replaceChildren();
  objects.forEach((each, at) => {
    if (!each.kept) return;
    const kind = kindBoxes[each.kind].parentNode.textContent, group = view.groups ? `group ${view.groups[at]}, ` : "";
    const title = `object ${count++}`, details = `${group}${kind}, probability ${each.probability.toFixed(2)}, area ${each.area}`;
    const path = get("drawn").appendChild(document.createElementNS(stage.namespaceURI, "path"));
    path.setAttribute("d", view.outlines[at]);
    path.setAttribute("stroke", colourOf(each.kind));
    path.appendChild(document.createElementNS(stage.namespaceURI, "title")).textContent = `${title}: ${details}`;
    const item = addNode(get("objects"), title, details, view.outlines[at]);
    if (view.parts[at].length) {
      const parts = add(item, "ul");
      view.parts[at].forEach(([template, outline], part) => addNode(parts, `part ${part}`, `template ${template}`, outline));
    }
  });
  get("verdict").textContent = problem ? `no count, since ${problem}.` : `${count} object${count === 1 ? "" : "s"}.`;
}

{% include "zoom.js" %}

function centreOn(outline) {
  light(outline);
  const box = get("lit").getBBox(), scale = stage.clientWidth / view.width;
  frame.scrollTo(scale * (box.x + box.width / 2) - frame.clientWidth / 2, scale * (box.y + box.height / 2) - frame.clientHeight / 2);
}

get("previous").onclick = () => openImage(opened - 1);
get("next").onclick = () => openImage(opened + 1);
get("outlines").onchange = ({target}) => stage.classList.toggle("bare", !target.checked);
frame.ondblclick = event => {
  const corner = frame.getBoundingClientRect();
  zoomTo(get("zoom").valueAsNumber + 1, event.clientX - corner.left, event.clientY - corner.top);
};
stage.onpointermove = event => event.buttons === 1 && event.pointerType === "mouse" && frame.scrollBy(-event.movementX, -event.movementY);
document.addEventListener("click", ({target}) => {
  const {image, object} = target.closest("[data-image]")?.dataset ?? {};
  if (image === undefined) return;
  openImage(Number(image));
  if (object !== undefined) centreOn(view.outlines[object]);
  frame.closest("figure").scrollIntoView({block: "nearest"});
});
get("choice").onsubmit = event => event.preventDefault();
get("choice").oninput = () => {
  applyChoice();
  showObjects();
};
applyChoice();
openImage(0);
