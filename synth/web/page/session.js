// Client side of a session, used by both tabs: sends edits in order, downloads results, and opens and closes files.

import { postAction, subscribe, request, state } from "./api.js";
import { runWithStatus } from "./status-bar.js";
import { $, createElement, notify, reportRequestError } from "./ui.js";

export class Session {
  pendingOpenCount = 0;
  idle = Promise.resolve(); // settles when all queued requests have completed
  #resolvePendingDownload = null; // set while a download waits for a job

  /** `kind` is the session's key in the state. `jobKind` names the job that changes the downloadable result. */
  constructor(kind, jobKind, panel) {
    Object.assign(this, { kind, jobKind, panel });
    $(".resumed button", panel).onclick = () => this.#confirmClose() && this.sendEdit("restart_session");
    subscribe(() => {
      panel.classList.toggle("empty", !this.data);
      $(".resumed", panel).hidden = !this.data?.isResumed;
      if (!this.isBusy) this.#resolvePendingDownload?.(true);
    });
  }

  /** The server's state of this session; null or undefined if no file is open. */
  get data() {
    return state[this.kind];
  }

  /** Whether the job that changes the downloadable result is running. */
  get isBusy() {
    return this.jobKind in state.jobs;
  }

  /** Queue an edit of the current document. The returned promise never rejects. */
  sendEdit(route, query, body) {
    const { id } = this.data;
    return this.#enqueue(() =>
      postAction(route, { document_id: id, edit_count: this.data?.editCount ?? 0, ...query }, body),
    );
  }

  /** Cancel this session's jobs, and any download that waits for one. */
  cancel() {
    this.#resolvePendingDownload?.(false);
    if (this.data) this.sendEdit("cancel_jobs");
  }

  /** Upload `file` and replace the current session with its session. */
  open(file) {
    return this.#replaceSession(`Opening ${file.name}`, "open_file", { kind: this.kind, name: file.name }, file);
  }

  /** Replace the current session with the stored session `id`. */
  resume({ id, name }) {
    return this.#replaceSession(`Opening ${name}`, "resume_session", { session_id: id });
  }

  /** Close the session, asking first if its edits could not be stored. */
  close() {
    if (this.#confirmClose()) this.sendEdit("close_session");
  }

  /** Download the file from `route` after the running job ends. `suffix` is appended to the upload's stem. */
  async download(route, query, suffix) {
    const { id, name: uploadName } = this.data;
    const name = uploadName.replace(/\.[^.]*$/, "") + suffix;
    await this.#enqueue(() => {});
    this.#resolvePendingDownload?.(false);
    if (this.isBusy) {
      const jobEnded = new Promise((resolve) => (this.#resolvePendingDownload = resolve));
      const shouldDownload = await runWithStatus(`${name} is saved when the ${this.jobKind} is done`, () => jobEnded);
      if (!shouldDownload || state.notification?.error) return;
    }
    await this.#enqueue(() =>
      runWithStatus(`Saving ${name}`, async () => {
        const response = await request(route, { document_id: id, edit_count: this.data?.editCount ?? 0, ...query });
        const href = URL.createObjectURL(await response.blob());
        createElement("a", { href, download: name }).click();
        setTimeout(() => URL.revokeObjectURL(href), 60_000); // some browsers read it only after their dialog
        notify(JSON.parse(response.headers.get("X-Warnings") ?? "[]").join("; "));
        const digest = response.headers.get("X-Edit-Digest"); // absent for a mask, which contains no fills
        if (digest) await postAction("mark_saved", { document_id: id, digest });
      }),
    );
  }

  /** Run `task` after all earlier requests. The returned promise never rejects: errors become notifications. */
  #enqueue(task) {
    notify(""); // a new action makes the last message out of date
    return (this.idle = this.idle.then(task).catch(reportRequestError));
  }

  /** Return whether the session may be closed, asking the user only if its edits could not be stored. */
  #confirmClose() {
    return (
      !this.data?.saveError || confirm(`Your edits to ${this.data.name} could not be written to disk. Close it anyway?`)
    );
  }

  /** Unless the user declines, queue `postAction(...actionArguments)` and show `label` in the status bar. */
  async #replaceSession(label, ...actionArguments) {
    if (!this.#confirmClose()) return;
    this.pendingOpenCount++;
    await runWithStatus(label, () => this.#enqueue(() => postAction(...actionArguments)));
    this.pendingOpenCount--;
  }
}
