// Draws congestion, radio links, vehicles and roadside units on a canvas above the Leaflet map.
// Leaflet's own markers round positions and radii to whole pixels, which would make slow vehicles jitter.

const [CONGESTED, AWARE, UNAWARE, IN_CONGESTION, BACKGROUND, ROADSIDE] =
  ["jam", "aware", "unaware", "in-congestion", "map-background", "roadside-unit"].map(getColor);
const SHADE_COUNT = 8; // shapes of one shade are batched into one path

// The square root makes a small awareness visible.
const getShade = (awareness) => Math.round(Math.sqrt(awareness) * SHADE_COUNT);
const getShadeColor = (shade) => `color-mix(in srgb, ${AWARE} ${(100 * shade) / SHADE_COUNT}%, ${UNAWARE})`;
const createShadePaths = () => Array.from({ length: SHADE_COUNT + 1 }, () => new Path2D());

function strokePath(context, path, strokeStyle, lineWidth, globalAlpha = 1) {
  Object.assign(context, { strokeStyle, lineWidth, globalAlpha, lineCap: "round", lineJoin: "round" });
  context.stroke(path);
  context.globalAlpha = 1;
}

/** Draw `state` in the view of `map`. `scene` has the `congestedLines` and the side `extentM` of the map's area. */
function drawTraffic(canvas, map, scene, state) {
  const [size, pixelRatio] = [map.getSize(), Math.min(devicePixelRatio, 2)];
  const { x: width, y: height } = size.multiplyBy(pixelRatio).round();
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.setTransform(pixelRatio, 0, 0, pixelRatio, 0, 0);
  context.clearRect(0, 0, size.x + 1, size.y + 1);

  const [scale, origin] = [map.pixelsPerMetre, map.latLngToContainerPoint([0, 0])];
  const toPixel = (eastM, northM) => [origin.x + eastM * scale, origin.y - northM * scale];
  const pixels = Array.from(state.nodeAwareness, (_, node) => toPixel(state.positionsM[2 * node], state.positionsM[2 * node + 1]));
  // The marker radius is proportional to the mean spacing of the nodes on the screen.
  const radius = Math.max(1.5, Math.min(5, (0.075 * scale * scene.extentM) / Math.sqrt(pixels.length)));
  drawCongestion(context, scene.congestedLines, toPixel, state, Math.max(1.8, radius, 16 * scale));
  drawLinks(context, pixels, state);
  drawVehicles(context, pixels, state, radius);
  drawRoadsideUnits(context, pixels, state, Math.max(4, radius * 1.8));
}

function drawCongestion(context, lines, toPixel, { segmentAwareness }, width) {
  const paths = createShadePaths();
  segmentAwareness.forEach((awareness, segment) => {
    if (awareness < 0) return;
    lines[segment].forEach(({ lat, lng }, index) => paths[getShade(awareness)][index ? "lineTo" : "moveTo"](...toPixel(lng, lat)));
  });
  paths.forEach((path, shade) => {
    const intensity = shade / SHADE_COUNT;
    if (shade) strokePath(context, path, AWARE, width + Math.min(14, 4 * width) * intensity, 0.15 + 0.5 * intensity);
  });
  for (const path of paths) strokePath(context, path, CONGESTED, width);
}

function drawLinks(context, pixels, { links }) {
  const path = new Path2D();
  links.forEach((node, index) => path[index % 2 ? "lineTo" : "moveTo"](...pixels[node]));
  strokePath(context, path, AWARE, 1, 0.8);
}

function drawVehicles(context, pixels, { nodeAwareness, inCongestion, vehicleCount }, radius) {
  const [dots, rings] = [createShadePaths(), new Path2D()];
  const addCircle = (path, [x, y], circleRadius) => {
    path.moveTo(x + circleRadius, y);
    path.arc(x, y, circleRadius, 0, 2 * Math.PI);
  };
  nodeAwareness.subarray(0, vehicleCount).forEach((awareness, node) => {
    const shade = getShade(awareness);
    addCircle(dots[shade], pixels[node], radius * (0.8 + (0.25 * shade) / SHADE_COUNT));
    if (inCongestion[node]) addCircle(rings, pixels[node], radius * 1.35);
  });
  dots.forEach((path, shade) => {
    strokePath(context, path, BACKGROUND, radius / 2);
    context.fillStyle = getShadeColor(shade);
    context.fill(path);
  });
  strokePath(context, rings, IN_CONGESTION, Math.max(0.8, radius * 0.3));
}

function drawRoadsideUnits(context, pixels, { nodeAwareness, vehicleCount }, radius) {
  for (let node = vehicleCount; node < pixels.length; node++) {
    const [x, y] = pixels[node];
    const diamond = new Path2D(`M${x - radius},${y} L${x},${y - radius} L${x + radius},${y} L${x},${y + radius} Z`);
    strokePath(context, diamond, BACKGROUND, radius);
    context.fillStyle = getShadeColor(getShade(nodeAwareness[node]));
    context.fill(diamond);
    strokePath(context, diamond, ROADSIDE, radius / 3);
  }
}
