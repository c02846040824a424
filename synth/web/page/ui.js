// DOM helpers, notifications and previews shared by both tabs.

import { fetchView } from "./api.js";

const NOTIFICATION_DURATION_MS = 8000;
const PREVIEW_SIZE_PX = 256;
const MAX_VIEW_SIZE_PX = 1024; // the server's limit
let notificationTimer;

export const $ = (selector, root = document) => root.querySelector(selector);

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** Return whether the focus was last moved with the keyboard. */
export const isKeyboardNavigating = () => document.body.classList.contains("keyboard-navigation");

/** Wrap `action` to ignore the second click of a double click, when the button may have a new function. */
export const ignoreDoubleClick = (action) => (event) => event.detail < 2 && action();

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Return a button with the symbol `icon` from icons.svg, which calls `action` except on a repeated click. */
export function createIconButton(icon, label, action) {
  const button = $("#icon-button").content.firstElementChild.cloneNode(true);
  $("use", button).setAttribute("href", `icons.svg#${icon}`);
  return Object.assign(button, { ariaLabel: label, title: label, onclick: ignoreDoubleClick(action) });
}

/** Show a message temporarily, or an error until the next action. An empty `text` hides the notification. */
export function notify(text, isError = false) {
  clearTimeout(notificationTimer);
  $("#notification").hidden = !text;
  $("#notification").classList.toggle("error", isError);
  $("#notification p").textContent = text;
  if (!isError) notificationTimer = setTimeout(() => ($("#notification").hidden = true), NOTIFICATION_DURATION_MS);
}

/** Show `error` as a notification, unless it is a silent `AbortError`. */
export function reportRequestError(error) {
  if (error.name !== "AbortError") notify(error.message, true);
}

/**
 * Resize `canvas` and draw `bbox` = [left, top, right, bottom] of `image` with `layerIds` on it. The longer side is at
 * least `minSize` pixels, unless `bbox` or MAX_VIEW_SIZE_PX limits it.
 */
export async function drawPreview(canvas, image, layerIds, bbox, minSize = PREVIEW_SIZE_PX) {
  const countOctaves = (targetSize) => Math.log2(Math.max(bbox[2] - bbox[0], bbox[3] - bbox[1]) / targetSize);
  const downscale = 2 ** Math.max(0, Math.floor(countOctaves(minSize)), Math.ceil(countOctaves(MAX_VIEW_SIZE_PX)));
  const bitmap = await fetchView(image.id, layerIds, bbox, downscale);
  Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
}
