// Decodes the tables of delta_encoding.py.

/** Return the row-major values of an encoded table as an Int32Array. */
async function decodeTable({ columnCount, byteWidth, deflated }) {
  const text = atob(deflated);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const bytePlanes = new Uint8Array(await new Response(stream).arrayBuffer());

  const values = new Int32Array(bytePlanes.length / byteWidth);
  for (let i = 0; i < values.length; i++) {
    let zigzag = 0;
    for (let plane = 0; plane < byteWidth; plane++) zigzag |= bytePlanes[plane * values.length + i] << (8 * plane);
    values[i] = ((zigzag >>> 1) ^ -(zigzag & 1)) + (i < columnCount ? 0 : values[i - columnCount]);
  }
  return values;
}

/** Return the object `tables` with each value replaced by the result of `decode`. */
async function decodeTables(tables, decode = decodeTable) {
  return Object.fromEntries(await Promise.all(Object.entries(tables).map(async ([name, table]) => [name, await decode(table)])));
}
