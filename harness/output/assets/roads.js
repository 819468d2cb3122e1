// Decodes road geometry. The maps use L.CRS.Simple, with longitude as metres east and latitude as metres north.

/** Return an array of LatLngs for each segment in `encodedLines`. */
async function decodeLines(encodedLines) {
  const { points, starts } = await decodeTables(encodedLines);
  const latLngs = Array.from({ length: points.length / 2 }, (_, index) => L.latLng(points[2 * index + 1], points[2 * index]));
  return Array.from(starts.subarray(1), (end, index) => latLngs.slice(starts[index], end));
}
