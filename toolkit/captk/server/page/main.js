// What is round the cards: adding photos, the toolbar, notices and the server's state.

import { cardOf, isUnsure, show } from "./cards.js";
import { add, canRetry, entries, events, inOrder, put, remove, restore, retry, textOf, wouldBeLost } from "./entries.js";
import * as server from "./server.js";
import { asList, copy, download } from "./taking.js";

const HEALTH_EVERY_MS = 3000;
const NOTICE_MS = 5000;

const $ = (selector) => document.querySelector(selector);
const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

/** A screen reader repeats a status whenever it is set. */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

let noticeTimer;
/** A notice that offers a way back stays longer, and for as long as that has the focus. */
function notify(text, undo = null) {
  $("#notice p").textContent = text;
  $("#undo").hidden = !undo;
  $("#undo").onclick = undo;
  clearTimeout(noticeTimer);
  const end = () => document.activeElement === $("#undo") || notify("");
  if (text) noticeTimer = setTimeout(end, undo ? 4 * NOTICE_MS : NOTICE_MS);
}

function discard(list, text) {
  remove(list);
  notify(text, () => {
    put(list);
    notify("");
    cardOf(list[0]).focus();
  });
}

function copyOut(text, what) {
  copy(text).then(
    () => notify(`Copied ${what}`),
    () => notify("The browser does not let this page copy. Select the text and copy it yourself."),
  );
}

const cardActions = {
  copy: (entry) => copyOut(textOf(entry), "the caption"),
  discard(entry) {
    const neighbour = cardOf(entry).nextElementSibling ?? cardOf(entry).previousElementSibling;
    discard([entry], `Removed ${entry.name}`);
    (neighbour ?? $("#undo")).focus({ preventScroll: true });
  },
};

let tallyIsDue = false;
function showTally() {
  tallyIsDue = false;
  const count = (test) => [...entries.values()].filter(test).length;
  const [done, failed] = ["done", "failed"].map((state) => count((entry) => entry.state === state));
  const unsure = count(isUnsure);
  const parts = [`${done} of ${entries.size} captioned`, unsure && `${unsure}\u00a0unsure`, failed && `${failed}\u00a0failed`];
  setText($("#progress"), parts.filter(Boolean).join(", "));
  Object.assign($("#bar"), { max: entries.size || 1, value: done + failed, hidden: done + failed === entries.size });
  $("#toolbar").hidden = !entries.size;
  $("#download").disabled = $("#copy-all").disabled = $("#hint").hidden = !done;
  $("#retry-all").hidden = !count(canRetry);
}

events.addEventListener("change", ({ detail: entry }) => {
  show(entry, cardActions);
  if (!tallyIsDue) queueMicrotask(showTally); // Once for a whole drop.
  tallyIsDue = true;
});
events.addEventListener("unsaved", () => ($("#unsaved").hidden = false));

$("#download").onclick = () => {
  const finished = inOrder().filter((entry) => entry.state !== "waiting");
  const left = entries.size - finished.length;
  notify("Making captions.csv…");
  download(finished).then(
    () => notify(`Downloaded captions.csv${left ? `, without ${counted(left, "photo")} still waiting` : ""}`),
    ({ message }) => notify(`No download: ${message}. Copy all works without the server.`),
  );
};
$("#copy-all").onclick = () => {
  const done = inOrder().filter((entry) => entry.state === "done");
  copyOut(asList(done), counted(done.length, "caption"));
};
$("#retry-all").onclick = () => {
  const failed = inOrder().filter(canRetry);
  failed.forEach(retry);
  cardOf(failed[0]).focus();
};
$("#clear").onclick = () => {
  discard(inOrder(), `Removed ${counted(entries.size, "photo")}`);
  $("#undo").focus();
};
addEventListener("keydown", (event) => event.key === "Escape" && notify(""));

function addAndShow(files, folderNames) {
  if (!files.length) return;
  notify("");
  const [first] = add(files, folderNames);
  showTally();
  cardOf(first).scrollIntoView({ block: "nearest" });
}

const hasFiles = (event) => event.dataTransfer.types.includes("Files"); // Text may be dragged into a caption.
$("#picker").onchange = ({ target }) => {
  addAndShow(target.files);
  target.value = ""; // Or choosing the same file again would change nothing.
};
addEventListener("paste", ({ target, clipboardData }) => {
  // Text from a word processor comes with a picture of itself.
  if (!(target.matches?.("textarea") && clipboardData.types.includes("text/plain"))) addAndShow(clipboardData.files);
});
addEventListener("dragover", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  document.body.classList.remove("dragging");
  const folders = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter((one) => one?.isDirectory);
  addAndShow(event.dataTransfer.files, new Set(folders.map((folder) => folder.name)));
});
addEventListener("beforeunload", (event) => {
  if ([...entries.values()].some((entry) => !$("#unsaved").hidden || wouldBeLost(entry))) event.preventDefault();
});

let isChecking = false;
async function checkServer() {
  if (isChecking || document.hidden) return;
  isChecking = true;
  const health = await server.health().catch(() => null);
  isChecking = false;
  $("#server").className = health ? "up" : "down";
  setText($("#server"), health ? "Server ready" : "Server not answering");
  setText($("#model"), health ? `${health.backend} · ${health.precision} · beam ${health.beam}` : "");
}

events.addEventListener("silence", checkServer);
document.addEventListener("visibilitychange", checkServer);
setInterval(checkServer, HEALTH_EVERY_MS);
checkServer();
$("#host").textContent = location.host;
await restore();
