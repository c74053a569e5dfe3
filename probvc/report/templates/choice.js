// The choice of objects, and what follows from it: the table, the histogram, the examples and the command.
const get = id => document.getElementById(id), all = query => [...document.querySelectorAll(query)];
const add = (parent, tag, text = "") => parent.appendChild(Object.assign(document.createElement(tag), {textContent: text}));

const {thresholds, kinds, lesson, images} = JSON.parse(get("data").textContent);
for (const image of images) {
  image.objects = image.objects.map(([probability, kind, area, edge]) => ({probability, kind: kinds.indexOf(kind), area, edge}));
}
const everyObject = images.flatMap(image => image.objects), kindBoxes = all("[name=kind]"), rows = all("#counts tbody tr");
const colourOf = kind => `hsl(${(45 + 137.5 * kind) % 360} 100% 55%)`;
for (const place of ["#choice", ".kind"]) all(`${place} .swatch`).forEach((swatch, kind) => swatch.style.background = colourOf(kind));

function readChoice() {
  const minArea = Math.max(0, get("min-area").valueAsNumber || 0), typed = get("max-area").valueAsNumber;
  return {
    threshold: thresholds[get("threshold").valueAsNumber],
    wanted: kindBoxes.map(box => box.checked),
    minArea,
    maxArea: typed >= minArea ? typed : Infinity,  // parse would refuse a lower one
    excludeEdge: get("exclude-edge").checked,
  };
}

function flagsOf({threshold, wanted, minArea, maxArea, excludeEdge}) {
  let flags = ` --threshold ${threshold}`;
  if (wanted.includes(false)) flags += ` --kinds ${kindBoxes.filter(box => box.checked).map(box => box.dataset.word).join(" ")}`;
  if (minArea > 0) flags += ` --min-area ${minArea}`;
  if (maxArea < Infinity) flags += ` --max-area ${maxArea}`;
  return excludeEdge ? `${flags} --exclude-edge` : flags;
}

// A taught run's estimate and interval, as `count` in inference/rich/counts.py has them.
function estimateOf(objects) {
  const sum = objects.reduce((total, each) => total + each.probability, 0), mean = lesson.gain * sum;
  const reach = lesson.quantile * Math.sqrt(lesson.dispersion * (sum + 1) * (1 + (sum + 1) / lesson.seen));
  const low = Math.max(0, Math.min(Math.ceil(mean - reach), Math.round(mean)));
  return [mean.toFixed(1), `${low} to ${Math.max(Math.floor(mean + reach), Math.round(mean))}`];
}

function tallyOf(objects) {
  const tally = kinds.map(() => 0);
  for (const each of objects) tally[each.kind]++;
  return tally;
}

function showTable() {
  images.forEach((image, at) => {
    if (image.problem) return;
    const kept = image.objects.filter(each => each.kept);
    [kept.length, ...tallyOf(kept), ...(lesson ? estimateOf(kept) : [])].map(String).forEach((text, column) => {
      const cell = rows[at].cells[column + 1];
      if (cell.textContent !== text) cell.textContent = text;
    });
  });
}

// The least of 1, 2, 5, 10, 20, ... of which so many steps reach beyond `top`.
function roundStep(top, steps) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, top / steps)));
  return power * [1, 2, 5, 10, 20].find(step => steps * step * power > top);
}

// The bins stay put as the choice changes. A few huge objects would squeeze the rest, so the last bin takes them.
const areas = Int32Array.from(everyObject, each => each.area).sort(), usualTop = areas[Math.floor(0.995 * areas.length)] ?? 0;
const binWidth = roundStep(usualTop, 40), binCount = 10 * Math.floor(usualTop / binWidth / 10 + 1);
const overflows = areas.at(-1) >= binCount * binWidth, bars = Array.from({length: binCount}, () => add(get("sizes"), "div"));
const tickStep = binCount > 20 ? 10 : 5;
for (let bin = 0; bin <= binCount; bin += tickStep) add(get("area-axis"), "div", bin * binWidth + (bin === binCount && overflows ? "+" : ""));

function showHistogram(kept) {
  const heights = bars.map(() => 0);
  for (const each of kept) heights[Math.min(binCount - 1, Math.floor(each.area / binWidth))]++;
  const step = roundStep(Math.max(...heights), 5), steps = Math.max(1, Math.ceil(Math.max(...heights) / step));
  get("count-axis").replaceChildren();
  for (let tick = steps; tick >= 0; tick--) add(get("count-axis"), "div", tick * step);
  bars.forEach((bar, bin) => {
    const end = bin === binCount - 1 && overflows ? "or more" : `to ${(bin + 1) * binWidth - 1}`;
    bar.style.height = `${100 * heights[bin] / (steps * step)}%`;
    bar.title = `${heights[bin]} of ${bin * binWidth} ${end} pixels`;
  });
}

function applyChoice() {
  const choice = readChoice(), {threshold, wanted, minArea, maxArea, excludeEdge} = choice;
  for (const each of everyObject) {
    const isSized = minArea <= each.area && each.area <= maxArea;
    each.kept = each.probability >= threshold && wanted[each.kind] && isSized && !(excludeEdge && each.edge);
  }
  const kept = everyObject.filter(each => each.kept), tally = tallyOf(kept);
  get("chosen").value = get("threshold").ariaValueText = threshold.toFixed(2);
  get("total").value = kept.length;
  get("flags").textContent = flagsOf(choice);
  get("max-area").ariaInvalid = get("max-area").value !== "" && maxArea === Infinity;
  for (const box of kindBoxes) box.disabled = box.checked && wanted.filter(Boolean).length === 1;  // no flag says "no kind"
  all(".kind output").forEach((output, kind) => output.value = tally[kind]);
  for (const example of all(".examples button")) {
    example.classList.toggle("faded", !images[example.dataset.image].objects[example.dataset.object].kept);
  }
  showTable();
  showHistogram(kept);
}
