// Entry point: the header, file drop and paste, and keyboard shortcuts, all dispatched to the active tab.

import { pollState, subscribe, request, state } from "./api.js";
import * as textureTab from "./texture-tab.js";
import * as photoTab from "./photo-tab.js";
import { initStatusBar } from "./status-bar.js";
import { $, notify, reportRequestError, isKeyboardNavigating } from "./ui.js";
import { initStartScreen } from "./start-screen.js";

const CTRL_SHORTCUT_KEYS = ["z", "y", "s", "o"]; // other Ctrl combinations are left to the browser

const tabs = new Map([
  [$("#remove-tab"), photoTab],
  [$("#grow-tab"), textureTab],
]);
const heldActions = new Map(); // key code to the action to end on release
let activeTab = photoTab;
let maxUploadBytes = Infinity;
let shownNotification;
let retention;

/** Show `selectedTab`, and remember the choice for a page reload. */
function activateTab(selectedTab) {
  activeTab = selectedTab;
  for (const [button, tab] of tabs) {
    button.setAttribute("aria-selected", tab === activeTab);
    tab.session.panel.hidden = tab !== activeTab;
  }
  sessionStorage.setItem("tab", activeTab.session.kind);
  renderHeader();
}

/** Update the header, the storage status and the window title for the active tab. */
function renderHeader() {
  const image = activeTab.getResult();
  $("#close-session").disabled = !activeTab.session.data;
  $("#name").textContent = image?.name ?? "";
  $("#image-info").textContent = image ? `${image.width} × ${image.height}, ${image.bitDepth}` : "";
  $("#save").disabled = $("#save-more").disabled = !image;
  $("#save-mask").hidden = activeTab !== photoTab;
  const { data } = activeTab.session;
  $("#storage-status").textContent = !data
    ? ""
    : data.hasUnsavedEdits
      ? "Unsaved edits are kept on this computer"
      : `No unsaved edits. The stored copy expires in ${retention.days} days`;
  document.title = image ? `${image.name} – synth paint` : "synth paint";
}

/** Show the server's notification, and hide it when the server clears it. */
function renderNotification({ notification }) {
  if (notification?.id === shownNotification?.id) return;
  if (notification || $("#notification p").textContent === shownNotification.text)
    notify(notification?.text ?? "", notification?.error);
  shownNotification = notification;
}

/** Pass `file` to `handleFile` (by default, open it in the active tab) unless it exceeds the upload limit. */
function acceptFile(file, handleFile = activeTab.open) {
  if (file?.size > maxUploadBytes) notify(`${file.name} exceeds the limit of ${maxUploadBytes / 2 ** 20} MB.`, true);
  else if (file) handleFile(file);
}

/** Return whether the focused control handles `key`. Shortcuts take precedence over a control focused by a click. */
function isKeyHandledByControl(target, key) {
  if (target.matches("[type=number]")) return !/^([a-z]|enter|escape)$/.test(key);
  if (key.startsWith("arrow"))
    return target.matches("[type=range], .handle") || (isKeyboardNavigating() && target.matches("input, [role=tab]"));
  return isKeyboardNavigating() && [" ", "enter"].includes(key) && target.matches("button, summary, [type=checkbox]");
}

/** Run the global or active-tab shortcut for `event`, unless the browser or the focused control handles the key. */
function onKeyDown(event) {
  const key = event.key.toLowerCase();
  if (key === "tab") document.body.classList.add("keyboard-navigation");
  const altGraph = event.ctrlKey && event.altKey; // many keyboard layouts need AltGr for [ and ]
  if ((event.ctrlKey || event.metaKey) && !altGraph && !CTRL_SHORTCUT_KEYS.includes(key)) return;
  if (event.altKey && /^(arrow\w+|[a-z0-9])$/.test(key)) return;
  if (isKeyHandledByControl(event.target, key) || (key === "escape" && $("#save-menu:popover-open"))) return;
  const globalShortcuts = { o: () => $("#open").click(), s: () => $("#save").click() };
  const action =
    globalShortcuts[key] ?? (activeTab.session.data && (activeTab.shortcuts[key] ?? activeTab.holdShortcuts[key]));
  if (!action) return;
  event.preventDefault();
  // Move the focus out of the number field, so that digits act as shortcuts again.
  if (key === "enter" && event.target.matches("[type=number]")) activeTab.viewer.stage.focus();
  if (!activeTab.holdShortcuts[key]) action(event);
  else if (!heldActions.has(event.code)) heldActions.set(event.code, action).get(event.code)(true);
}

/** End the held shortcut of the key `code`, and return whether there was one. */
function releaseKey(code) {
  heldActions.get(code)?.(false);
  return heldActions.delete(code);
}

addEventListener("keydown", onKeyDown);
addEventListener("keyup", (event) => releaseKey(event.code) && event.preventDefault());
addEventListener("blur", () => [...heldActions.keys()].forEach(releaseKey));
addEventListener("pointerdown", () => document.body.classList.remove("keyboard-navigation"));
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  reportRequestError(event.reason);
});

/** Show or hide the file drop overlay. Its zone for source files appears only for an open photo. */
function showDropZones(isVisible) {
  $("#drop").hidden = !isVisible;
  $("#drop-source").hidden = activeTab !== photoTab || !state.photo;
}

addEventListener("paste", (event) => acceptFile(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  showDropZones(event.dataTransfer.types.includes("Files"));
  for (const zone of $("#drop").children) zone.classList.toggle("over", zone === event.target);
});
addEventListener("dragleave", ({ relatedTarget }) => relatedTarget || showDropZones(false));
addEventListener("drop", (event) => {
  event.preventDefault();
  showDropZones(false);
  if (event.target !== $("#drop-source")) acceptFile(event.dataTransfer.files[0]);
  else for (const file of event.dataTransfer.files) acceptFile(file, photoTab.addSourceFile);
});
for (const [fileInput, handleFile] of [[$("#file-input")], [$("#source-input"), photoTab.addSourceFile]]) {
  fileInput.onchange = () => {
    for (const file of fileInput.files) acceptFile(file, handleFile);
    fileInput.value = ""; // otherwise selecting the same file again fires no event
  };
}

$("#add-source").onclick = () => $("#source-input").click();
$("#close-session").onclick = () => activeTab.session.close();
for (const button of document.querySelectorAll("#open, .open-button")) button.onclick = () => $("#file-input").click();
for (const [button, tab] of tabs) {
  button.onclick = () => activateTab(tab);
  button.onkeydown = ({ key }) => {
    if (!isKeyboardNavigating() || !["ArrowLeft", "ArrowRight"].includes(key)) return;
    const other = button.nextElementSibling ?? button.previousElementSibling;
    other.focus();
    other.click();
  };
}
$("#save").onclick = () => activeTab.save(activeTab.getResult().extension);
$("#save-jpeg").onclick = () => activeTab.save(".jpg");
$("#save-menu").onclick = () => $("#save-menu").hidePopover();
$("#notification button").onclick = () => notify("");

/** Fetch the configuration, set up the start screens and start polling the state. */
async function initApp() {
  const config = await (await request("get_config")).json();
  ({ maxUploadBytes, retention } = config);
  for (const tab of tabs.values()) initStartScreen(tab, config.samples[tab.session.kind], retention);
  pollState();
}

subscribe((_, isNewRevision) => isNewRevision && renderHeader());
subscribe(renderNotification);
initStatusBar((kind) => (kind === "photo" ? photoTab : textureTab).session.cancel());
activateTab(sessionStorage.getItem("tab") === "texture" ? textureTab : photoTab);
initApp();
