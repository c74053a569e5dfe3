// The zoom and the brightness of `stage`, which scrolls in `frame` and shows the image `view`.

// Each level doubles the size. What lies at `x` and `y` in the frame stays there.
function zoomTo(level, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
  const corner = frame.getBoundingClientRect(), before = stage.getBoundingClientRect();
  const across = (corner.left + x - before.left) / (before.width || 1), down = (corner.top + y - before.top) / (before.height || 1);
  get("zoom").value = level;
  const scale = 2 ** get("zoom").valueAsNumber * Math.min(frame.offsetWidth / view.width, frame.offsetHeight / view.height);
  const width = Math.floor(scale * view.width), height = Math.floor(scale * view.height);
  Object.assign(stage.style, {width: `${width}px`, height: `${height}px`});
  frame.scrollTo(across * width - x, down * height - y);
}

get("brightness").oninput = ({target}) => get("picture").style.filter = `brightness(${2 ** target.value})`;
get("zoom").oninput = window.onresize = () => zoomTo(get("zoom").valueAsNumber);
