// A tab's start screen: recent sessions and bundled sample images.

import { postAction, subscribe, request } from "./api.js";
import { $, createElement, createIconButton } from "./ui.js";

const relativeTime = new Intl.RelativeTimeFormat("en", { numeric: "auto" });

function formatAge(days) {
  const [count, unit] = days >= 1 ? [days, "day"] : days * 24 >= 1 ? [days * 24, "hour"] : [days * 1440, "minute"];
  return count < 1 ? "just now" : relativeTime.format(-Math.floor(count), unit);
}

/** Describe when a stored session expires. `daysToExpiry` is null if it never does. */
function formatExpiry({ daysToExpiry, summary }) {
  if (daysToExpiry === null) return summary === "unreadable" ? "Kept until deleted" : "Unsaved edits, kept";
  if (daysToExpiry <= 0) return "Expires at next start";
  const [count, unit] = daysToExpiry >= 1 ? [daysToExpiry, "day"] : [daysToExpiry * 24, "hour"];
  return `Expires ${relativeTime.format(Math.max(1, Math.round(count)), unit)}`;
}

/** Return a list item with buttons that resume `storedSession` in `tab` and delete it. */
function createSessionCard(storedSession, tab) {
  const image = createElement("img", { src: `get_thumbnail?session_id=${storedSession.id}`, alt: "", loading: "lazy" });
  const caption = [
    createElement("bdi", {}, storedSession.name),
    createElement("small", {}, `${storedSession.summary}, ${formatAge(storedSession.ageDays)}`),
  ];
  const neverExpires = storedSession.daysToExpiry === null;
  caption.push(createElement("small", { className: neverExpires ? "unsaved" : "" }, formatExpiry(storedSession)));
  const confirmation = `Delete your work on ${storedSession.name}?${neverExpires ? " Unsaved edits will be lost." : ""}`;
  const deleteSession = () =>
    confirm(confirmation) &&
    postAction("delete_session", { session_id: storedSession.id }).then(() => renderRecentSessions(tab));
  return createElement(
    "li",
    {},
    createElement("button", { onclick: () => tab.resume(storedSession), title: storedSession.name }, image, ...caption),
    createIconButton("clear", `Delete the work on ${storedSession.name}`, deleteSession),
  );
}

/** Fetch the stored sessions of the kind of `tab`, and list them on its start screen. */
async function renderRecentSessions(tab) {
  const { kind, panel } = tab.session;
  const storedSessions = (await (await request("list_sessions")).json()).filter(
    (storedSession) => storedSession.kind === kind,
  );
  $(".recent", panel).hidden = !storedSessions.length;
  $(".recent ul", panel).replaceChildren(
    ...storedSessions.map((storedSession) => createSessionCard(storedSession, tab)),
  );
}

/** Set up the start screen of `tab`. A sample is fetched and then uploaded like any other file. */
export function initStartScreen(tab, samplePaths, retention) {
  $(".retention", tab.session.panel).textContent =
    `Unsaved edits are kept until you delete them. Saved or unedited work expires ${retention.days} days ` +
    `after it was last opened or changed, or earlier if it exceeds ${retention.gigabytes} GB in total.`;
  let isListed = false;
  subscribe(() => {
    if (!tab.session.data && !isListed) renderRecentSessions(tab);
    isListed = !tab.session.data;
  });
  for (const row of tab.session.panel.querySelectorAll(".samples")) {
    for (const path of samplePaths) {
      const name = path.split("/").pop();
      const onclick = async () => tab.open(new File([await (await request(path)).blob()], name));
      row.append(createElement("button", { onclick, title: name }, createElement("img", { src: path, alt: name })));
    }
  }
}
