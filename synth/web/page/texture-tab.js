// The Grow tab: texture synthesis from an example image.

import { subscribe, request, state } from "./api.js";
import { CornerHandles } from "./corner-handles.js";
import { listenForGestures, createViewShortcuts } from "./gestures.js";
import { Session } from "./session.js";
import { runWithStatus } from "./status-bar.js";
import { $, drawPreview, notify, ignoreDoubleClick } from "./ui.js";
import { Viewer } from "./viewer.js";

const RANDOM_SEED_LIMIT = 100_000;
const EXAMPLE_PREVIEW_SIZE_PX = 1024;
const NUMBER_FIELDS = ["width", "height", "seed"];
const CHECKBOX_FIELDS = ["tile", "flatten", "straighten"];

const panel = $("#grow");
export const session = new Session("texture", "grow", panel);
export const viewer = new Viewer(panel);
const form = $("#texture-settings");
const fields = form.elements;
const corners = new CornerHandles($("#plane"), requestTexture);
let shownExampleId, shownSettingsJson, planeExampleId;
let pendingRequestCount = 0; // Responses to this window's requests must not overwrite what the user has typed since.

/** Return the form's settings, with keys in the server's order so that they can be compared as JSON. */
function readForm() {
  return Object.fromEntries([
    ...NUMBER_FIELDS.map((name) => [name, fields[name].valueAsNumber]),
    ...CHECKBOX_FIELDS.map((name) => [name, fields[name].checked]),
    ["corners", fields.straighten.checked ? corners.movedPoints : []],
  ]);
}

/** Set the form's fields and the corner handles from `settings`. */
function writeForm(settings) {
  for (const name of NUMBER_FIELDS) fields[name].value = settings[name];
  for (const name of CHECKBOX_FIELDS) fields[name].checked = settings[name];
  if (settings.straighten) corners.movedPoints = settings.corners;
}

/** Ask the server to grow a texture with the form's settings, if an example is open and they are valid. */
async function requestTexture() {
  if (!state.texture || !form.reportValidity()) return;
  pendingRequestCount++;
  await session.sendEdit("request_texture", readForm());
  pendingRequestCount--;
}

/** Set a random seed and request a texture with it. */
function randomizeSeed() {
  fields.seed.value = Math.floor(Math.random() * RANDOM_SEED_LIMIT);
  requestTexture();
}

/** Initialize the corner handles from the plane that the server detects, once per example. */
async function findPlane() {
  const { id } = state.texture;
  if (planeExampleId === (planeExampleId = id)) return;
  const plane = await runWithStatus("Looking for the plane", async () =>
    (await request("find_plane", { document_id: id })).json(),
  );
  if (id !== shownExampleId) return;
  corners.initialPoints = plane.corners;
  if (!plane.found && !corners.movedPoints.length)
    notify("No plane was found. Drag the corners onto a rectangle on the surface.");
}

/** Update the outdated-settings notice, the start button and the corner editor, detecting the plane if needed. */
function renderForm() {
  const { result, pendingSettings } = state.texture;
  const settings = pendingSettings ?? result?.settings;
  const isOutdated = settings && JSON.stringify(settings) !== JSON.stringify(readForm());
  $("#outdated").hidden = !isOutdated;
  $("#outdated").textContent = `The texture ${pendingSettings ? "is being" : "was"} made with other settings`;
  $("#start").textContent = pendingSettings ? "Cancel" : "Grow";
  $("#plane").hidden = !fields.straighten.checked;
  if (fields.straighten.checked) findPlane();
}

subscribe(({ texture: example }, isNewRevision) => {
  if (!example || !isNewRevision) return;
  if (example.id !== shownExampleId) {
    [shownExampleId, shownSettingsJson] = [example.id, null];
    fields.straighten.checked = false;
    corners.reset(example);
    const imageBbox = [0, 0, example.width, example.height];
    drawPreview($("#example"), example, [], imageBbox);
    drawPreview($("#plane canvas"), example, [], imageBbox, EXAMPLE_PREVIEW_SIZE_PX);
  }
  // Update the form when the settings of the running job, or else of the result, change.
  const settings = example.pendingSettings ?? example.result?.settings;
  if (settings && shownSettingsJson !== (shownSettingsJson = JSON.stringify(settings)) && !pendingRequestCount)
    writeForm(settings);
  renderForm();
  viewer.canvas.hidden = !example.result;
  if (example.result && example.result.id !== viewer.image?.id) viewer.show(example.result);
});

/** Await the promise `opening`, and request a texture if it opened another example that has no result. */
async function growAfterOpening(opening) {
  const previousId = state.texture?.id;
  await opening;
  if (state.texture?.id !== previousId && !state.texture?.result) requestTexture();
}

export const getResult = () => state.texture?.result;
export const open = (file) => growAfterOpening(session.open(file));
export const resume = (storedSession) => growAfterOpening(session.resume(storedSession));
export const save = (extension) => session.download("download_result", { extension }, `_grown${extension}`);

export const shortcuts = {
  ...createViewShortcuts(viewer),
  enter: requestTexture,
  escape: () => session.cancel(),
  n: randomizeSeed,
};
export const holdShortcuts = {};

listenForGestures(viewer);
viewer.repeat = $("#repeat").checked;
$("#repeat").onchange = () => {
  viewer.repeat = $("#repeat").checked;
  viewer.fit();
};
form.oninput = $("#plane").oninput = renderForm;
for (const name of CHECKBOX_FIELDS) fields[name].onchange = requestTexture;
$("#start").onclick = ignoreDoubleClick(() => (session.isBusy ? session.cancel() : requestTexture()));
$("#reseed").onclick = randomizeSeed;
