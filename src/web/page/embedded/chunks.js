// Reads the compressed responses that an exported file holds. A chunk is unpacked when it is first needed.

/** @type {Map<Element, Promise<Record<string, unknown>>>} */
const unpacked = new Map();

/** @param {string} path */
const chunkOf = (path) => document.querySelector(`script[data-paths~="${CSS.escape(path)}"]`);

/** @param {string} path */
export const holds = (path) => chunkOf(path) !== null;

/** @param {string} base64 */
function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/**
 * Returns undefined if the file lacks the response.
 * @param {string} path
 */
export async function read(path) {
  const chunk = chunkOf(path);
  if (!chunk) return undefined;
  const responses = unpacked.get(chunk) ?? unpack(chunk.textContent ?? "");
  unpacked.set(chunk, responses);
  return (await responses)[path];
}
