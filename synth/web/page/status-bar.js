// The status bar: running and queued jobs, and connection and storage warnings.

import { isConnected, subscribe, state } from "./api.js";
import { $, createElement, createIconButton } from "./ui.js";

const JOB_DISPLAYS = {
  fill: {
    sessionKind: "photo",
    label: () => `Filling${state.photo.pendingFillCount > 1 ? `, ${state.photo.pendingFillCount - 1} to follow` : ""}`,
  },
  alternatives: { sessionKind: "photo", label: () => "Making more" },
  grow: {
    sessionKind: "texture",
    label: () => `Growing ${state.texture.pendingSettings.width} × ${state.texture.pendingSettings.height}`,
  },
  warmup: { label: () => "Compiling, the first time only. You can paint; a fill waits for this" },
};

/** Show `label` in the job list while the client-side `task` runs, and return its result. */
export async function runWithStatus(label, task) {
  const item = createElement("li", {}, createElement("span", {}, `${label}…`));
  $("#queue").append(item);
  try {
    return await task();
  } finally {
    item.remove();
  }
}

/** Create the job indicators. `cancelJobs` receives the kind of the session whose jobs should stop. */
export function initStatusBar(cancelJobs) {
  for (const [kind, { sessionKind, label }] of Object.entries(JOB_DISPLAYS)) {
    const item = createElement("li", { id: `${kind}-job`, hidden: true }, createElement("span"));
    if (sessionKind)
      item.append(
        createElement("progress", { ariaLabel: "Progress" }),
        createIconButton("close", "Stop", () => cancelJobs(sessionKind)),
      );
    $("#queue").append(item);
    subscribe(({ jobs }) => {
      item.hidden = !isConnected || !(kind in jobs);
      if (item.hidden) return;
      if ($("span", item).textContent !== label()) $("span", item).textContent = label();
      if (sessionKind) $("progress", item).value = jobs[kind];
    });
  }
  subscribe(({ photo, texture }) => {
    const saveError = photo?.saveError || texture?.saveError;
    $("#storage-status").hidden = !isConnected || Boolean(saveError) || !(photo || texture);
    const disconnectedMessage = `“synth paint” has stopped. ${saveError ? "" : "Your edits are stored: restart it, and open the URL that it prints."}`;
    const warning = !isConnected
      ? disconnectedMessage
      : saveError
        ? `Your edits are not being stored, so save before you stop: ${saveError}.`
        : "";
    if ($("#warning").textContent !== warning) $("#warning").textContent = warning;
    $("header").inert = $("main").inert = !isConnected;
  });
}
