// Asks the server, or a standalone page's own data, in the same way.

/** @typedef {Record<string, string | number | readonly number[]>} Params */

/**
 * Null where there is a server. An answer is whether it is bytes, and those as gzip in Base64.
 * @type {{view: string, answers: Record<string, [boolean, string]>} | null}
 */
export const embedded = JSON.parse(document.getElementById("embedded")?.textContent ?? "null");

/** @type {Map<string, Promise<any>>} */
const unpacked = new Map();

/**
 * Gives a route's JSON, or an ArrayBuffer if it gave bytes. Fails with a message for the user.
 * @param {string} path
 * @param {Params} params
 * @returns {Promise<any>}
 */
export async function request(path, params = {}) {
  const query = new URLSearchParams(Object.entries(params).map(([key, value]) => [key, `${value}`]));
  query.sort();
  const key = query.size ? `${path}?${query}` : path;
  if (embedded) {
    const answer = embedded.answers[key];
    if (!answer) throw new Error("This is not in the saved page. `tracemend view` shows it.");
    if (!unpacked.has(key)) unpacked.set(key, unpack(...answer));
    return unpacked.get(key);
  }
  const response = await fetch(`data/${key}`).catch(() => {
    throw new Error("The server does not answer. Look at the terminal of `tracemend view`.");
  });
  if (!response.ok || response.headers.has("Tracemend-Error")) throw new Error(await response.text());
  const isJson = response.headers.get("Content-Type") === "application/json";
  return isJson ? response.json() : response.arrayBuffer();
}

/** @param {boolean} isBytes @param {string} text */
function unpack(isBytes, text) {
  const packed = new Blob([Uint8Array.fromBase64(text)]).stream();
  const response = new Response(packed.pipeThrough(new DecompressionStream("gzip")));
  return isBytes ? response.arrayBuffer() : response.json();
}
