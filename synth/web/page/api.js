// HTTP client. The server holds all state; this module keeps a copy up to date by long polling.

const HTTP_FORBIDDEN = 403; // another “synth paint” has taken the port
const HTTP_CONFLICT = 409;
const RETRY_DELAY_MS = 1000;
const listeners = [];
export let state = { revision: -1, jobs: {} };
export let isConnected = true;

/** Call `listener(state, isNewRevision)` on each update, including progress and connection changes. */
export function subscribe(listener) {
  listeners.push(listener);
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Create an error that is not displayed, because the page already shows its cause. */
const createSilentError = () => new DOMException("", "AbortError");

/** Set `isConnected`, and call the listeners if it changed. */
function setConnected(value) {
  if (value === isConnected) return;
  isConnected = value;
  for (const listener of listeners) listener(state, false);
}

/**
 * Fetch `route` and return the successful response. Otherwise throw an error with a displayable message, or a silent
 * one if disconnected. A conflict (409) first reloads the state.
 */
export async function request(route, query = {}, options = {}) {
  const response = await fetch(`${route}?${new URLSearchParams(query)}`, options).catch(() => null);
  setConnected(response !== null && response.status !== HTTP_FORBIDDEN);
  if (!isConnected) throw createSilentError();
  if (response.ok) return response;
  if (response.status === HTTP_CONFLICT) await applyState(await request("get_state"));
  throw response.status === HTTP_CONFLICT && route === "render_view"
    ? createSilentError()
    : new Error(await response.text());
}

/** Store the state in `response` and call the listeners, unless its revision is older than the current one. */
async function applyState(response) {
  const nextState = await response.json();
  if (nextState.revision < state.revision) return; // a newer response has already arrived
  const isNewRevision = nextState.revision > state.revision;
  state = isNewRevision ? nextState : { ...state, jobs: nextState.jobs };
  for (const listener of listeners) listener(state, isNewRevision);
}

/** Long-poll the state forever. A hidden window gets no animation frames, so it holds no connection. */
export async function pollState() {
  for (;;) {
    await new Promise(requestAnimationFrame);
    await request("get_state", state.revision < 0 ? {} : { since: state.revision })
      .then(applyState)
      .catch(() => sleep(RETRY_DELAY_MS));
  }
}

/** POST to `route`, and apply the state that the server returns. */
export async function postAction(route, query, body) {
  await applyState(await request(route, query, { method: "POST", body }));
}

/** Fetch `bbox` of a document as an ImageBitmap, composited with `layerIds` and reduced by `downscale`. */
export async function fetchView(documentId, layerIds, bbox, downscale) {
  const response = await request("render_view", { document_id: documentId, layer_ids: layerIds, bbox, downscale });
  const bytes = new Uint8ClampedArray(await response.arrayBuffer());
  return createImageBitmap(new ImageData(bytes, Math.ceil((bbox[2] - bbox[0]) / downscale)));
}
