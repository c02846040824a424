// The thumbnails of the last fill's alternatives.

import { state } from "./api.js";
import { $, clamp, drawPreview, createElement } from "./ui.js";

const THUMBNAIL_ASPECT_RATIO = 4 / 3;
const CROP_TO_HOLE_RATIO = 1.5; // crop width divided by hole width

/** Return a crop [left, top, right, bottom] centered on the union of `bboxes` and clamped to the photo. */
function computeCropBbox(bboxes, photo) {
  const [left, top] = [0, 1].map((edge) => Math.min(...bboxes.map((bbox) => bbox[edge])));
  const [right, bottom] = [2, 3].map((edge) => Math.max(...bboxes.map((bbox) => bbox[edge])));
  const cropWidth = CROP_TO_HOLE_RATIO * Math.max(right - left, (bottom - top) * THUMBNAIL_ASPECT_RATIO);
  const width = Math.ceil(Math.min(cropWidth, photo.width));
  const height = Math.ceil(Math.min(cropWidth / THUMBNAIL_ASPECT_RATIO, photo.height));
  const x = Math.round(clamp((left + right - width) / 2, 0, photo.width - width));
  const y = Math.round(clamp((top + bottom - height) / 2, 0, photo.height - height));
  return [x, y, x + width, y + height];
}

/** Return a radio button with a preview of the alternative at `index`; choosing it calls `selectAlternative(id)`. */
function createThumbnail(photo, { id, source }, index, selectAlternative) {
  // also reverts the selection if the server rejects it
  const onchange = async () => (await selectAlternative(id), syncSelection());
  const input = createElement("input", { type: "radio", name: "result", value: id, onchange });
  input.setAttribute("aria-label", `Result ${index + 1}${source ? `, from ${source}` : ""}`);
  const canvas = createElement("canvas");
  const layerIds = photo.layers.map((layer) => (layer.id === photo.fill.selectedId ? id : layer.id));
  drawPreview(canvas, photo, layerIds, computeCropBbox(photo.fill.bboxes, photo));
  const caption = createElement(
    "small",
    {},
    source ?? (photo.fill.alternatives.some((other) => other.source) ? "this photo" : ""),
  );
  return createElement(
    "label",
    { className: "result", title: source ?? "" },
    input,
    canvas,
    createElement("b", {}, index + 1),
    caption,
  );
}

/** Check the radio button of the alternative that the server has selected. */
function syncSelection() {
  for (const input of $("#alternatives").elements)
    input.checked = input.value === String(state.photo?.fill?.selectedId);
}

/** Update the thumbnails of the last fill: add the new ones, or rebuild the list if the fill has changed. */
export function renderAlternatives(photo, selectAlternative) {
  const list = $("#alternatives");
  const alternatives = photo.fill?.alternatives ?? [];
  if ($("input", list)?.value !== String(alternatives[0]?.id)) list.replaceChildren();
  for (let index = list.children.length; index < alternatives.length; index++)
    list.append(createThumbnail(photo, alternatives[index], index, selectAlternative));
  syncSelection();
}
