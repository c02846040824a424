// The Remove tab: object removal from a photo.

import { subscribe, state } from "./api.js";
import { listenForGestures, createViewShortcuts } from "./gestures.js";
import { StrokeEditor } from "./stroke-editor.js";
import { renderAlternatives } from "./alternatives.js";
import { Session } from "./session.js";
import { runWithStatus } from "./status-bar.js";
import {
  $,
  createElement,
  createIconButton,
  ignoreDoubleClick,
  reportRequestError,
  isKeyboardNavigating,
} from "./ui.js";
import { Viewer } from "./viewer.js";

const panel = $("#remove");
export const session = new Session("photo", "fill", panel);
export const viewer = new Viewer(panel);
const strokeEditor = new StrokeEditor(
  viewer,
  addStroke,
  () => session.data && !session.pendingOpenCount && !$(":popover-open"),
);
let isComparing = false;
let shownSourcesJson;

/** Send `stroke` to the server, and draw it as pending until the server responds. */
async function addStroke(stroke) {
  strokeEditor.pendingStrokes.push(stroke);
  renderControls();
  await session.sendEdit(
    "add_stroke",
    { document_id: stroke.imageId, auto_fill: $("#auto").checked },
    JSON.stringify(stroke),
  );
  strokeEditor.pendingStrokes.shift();
  viewer.redraw();
  renderControls();
}

/** Upload `file` as an image that fills may copy from. */
export function addSourceFile(file) {
  return runWithStatus(`Opening ${file.name}`, () => session.sendEdit("add_source_file", { name: file.name }, file));
}

const selectAlternative = (layerId) => session.sendEdit("select_alternative", { layer_id: layerId });
const undo = () => session.sendEdit("undo");
const redo = () => session.sendEdit("redo");
/** Return whether there is a hole, a changed constraint or an unacknowledged stroke to fill with. */
const canFill = () =>
  state.photo.hasHole || state.photo.hasChangedConstraints || strokeEditor.pendingStrokes.length > 0;

/** Show the original photo without fills and strokes while `isHeld`. */
function setComparing(isHeld) {
  if (isHeld === isComparing || !state.photo) return;
  isComparing = isHeld;
  $("#original").hidden = !isHeld;
  $("#stroke-layers").hidden = isHeld;
  renderPhoto();
}

/** Show the photo with its current layers, and then update the strokes and the alternatives. */
async function renderPhoto() {
  const { photo } = state;
  const syncStrokes = () => {
    strokeEditor.strokes = state.photo?.strokes ?? [];
    viewer.redraw();
  };
  // Keep a fill's strokes until its tiles have loaded; otherwise the removed object would flash back.
  const isNewImage = photo.id !== viewer.image?.id;
  if (isNewImage || viewer.isShowing(photo.layers)) syncStrokes();
  const tilesLoaded = viewer.show(photo, isComparing ? [] : photo.layers);
  if (isNewImage) viewer.fit();
  await tilesLoaded.catch(reportRequestError);
  if (photo !== state.photo) return;
  syncStrokes();
  renderAlternatives(photo, selectAlternative);
}

/** Return the instruction or warning to display for the photo's state. */
function formatHint({ fill, hasChangedConstraints, pendingFillCount }) {
  if (!fill) return "Paint over the object and its shadow, with a little margin. Then press Fill.";
  if (hasChangedConstraints && !pendingFillCount)
    return "Press Fill to recompute the last fill with the current constraints.";
  const { outside } = fill.alternatives.find(({ id }) => id === fill.selectedId);
  const seamMessage = `To hide the seam, this result also changes ${outside.toLocaleString("en")} pixels around your paint.`;
  return `${fill.warning} ${outside ? seamMessage : ""}`.trim() || "Choose a result, or continue painting.";
}

function renderSourceFiles(sourceFiles) {
  if (shownSourcesJson === (shownSourcesJson = JSON.stringify(sourceFiles))) return;
  const createItem = ({ id, name }) => {
    const removeButton = createIconButton("close", `Stop using ${name}`, () =>
      session.sendEdit("clear", { source_id: id }),
    );
    return createElement("li", {}, createElement("bdi", {}, name), removeButton);
  };
  $("#source-files").replaceChildren(...sourceFiles.map(createItem));
}

/** Update the buttons, the hint and the source file list from the state. */
function renderControls() {
  const { photo, jobs } = state;
  if (!photo) return;
  $("#undo").disabled = !photo.canUndo;
  $("#redo").disabled = !photo.canRedo;
  $("#clear").disabled = !photo.canClear;
  $("#compare").disabled = !photo.layers.length;
  $("#fill").disabled = !session.isBusy && !canFill();
  $("#fill").textContent = session.isBusy ? "Cancel" : "Fill";
  $("#alternatives").disabled = session.isBusy; // the pending fill depends on the selected result
  $("#more").hidden = !photo.fill;
  $("#more").disabled = session.isBusy || photo.hasHole || ("alternatives" in jobs && !photo.hasChangedConstraints);
  if ($("#hint").textContent !== formatHint(photo)) $("#hint").textContent = formatHint(photo);
  renderSourceFiles(photo.sourceFiles);
}

subscribe(({ photo }, isNewRevision) => {
  if (!photo || !isNewRevision) return;
  renderPhoto();
  renderControls();
});

export const getResult = () => state.photo;
export const open = (file) => session.open(file);
export const resume = (storedSession) => session.resume(storedSession);
export const save = (extension) => session.download("download_result", { extension }, `_filled${extension}`);

const tools = [...panel.querySelectorAll("[name=tool]")];

export const shortcuts = {
  ...createViewShortcuts(viewer),
  ...Object.fromEntries(
    tools.map((input) => [
      input.getAttribute("aria-keyshortcuts").toLowerCase(),
      () => (strokeEditor.tool = input.value),
    ]),
  ),
  ...Object.fromEntries(
    [..."123456789"].map((digit) => [digit, () => $("#alternatives").children[digit - 1]?.click()]),
  ),
  "[": () => strokeEditor.resizeBrush(-1),
  "]": () => strokeEditor.resizeBrush(1),
  enter: () => canFill() && session.sendEdit("request_fill"),
  escape: () => (strokeEditor.cancelStroke(), session.cancel()),
  delete: () => session.sendEdit("clear"),
  backspace: () => session.sendEdit("clear"),
  z: (event) => (event.shiftKey ? redo() : undo()),
  y: redo,
};

/** Shortcuts that are called with true on key press and with false on release. */
export const holdShortcuts = {
  c: setComparing,
  " ": (isHeld) => (strokeEditor.panning = isHeld),
  d: (isHeld) => (isHeld ? strokeEditor.beginStroke() : strokeEditor.finishStroke()),
};

listenForGestures(viewer, strokeEditor);
viewer.stage.onfocus = () => {
  if (viewer.stage.matches(":focus-visible")) strokeEditor.moveCursor(viewer.center);
};
viewer.stage.onblur = () => strokeEditor.moveCursor(null);
$("#fill").onclick = ignoreDoubleClick(() => (session.isBusy ? session.cancel() : session.sendEdit("request_fill")));
$("#undo").onclick = undo;
$("#redo").onclick = redo;
$("#clear").onclick = shortcuts.delete;
$("#more").onclick = ignoreDoubleClick(() => session.sendEdit("request_alternatives"));
$("#save-mask").onclick = () => session.download("download_mask", {}, "_mask.png");
$("#compare").onpointerdown = () => setComparing(true);
$("#compare").onkeydown = (event) => {
  if (isKeyboardNavigating() && [" ", "Enter"].includes(event.key)) setComparing(true);
};
for (const eventType of ["pointerup", "pointerleave", "keyup", "blur"])
  $("#compare").addEventListener(eventType, () => setComparing(false));
$("#compare").oncontextmenu = (event) => event.preventDefault(); // a long touch
$("details", panel).open = matchMedia("(min-width: 901px) and (min-height: 880px) and (pointer: fine)").matches;
