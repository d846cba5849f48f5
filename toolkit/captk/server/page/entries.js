// The photos on the page, and what becomes of each. An entry has:
//   id, name, stamp     `id` sorts in the page's order; `stamp` recognises the file when it is added again
//   state               "waiting", "done" or "failed"
//   answer, correction  the server's answer, and the user's words if they differ
//   error, preview      a message, and a JPEG's bytes (null if there can be none)
//   file                only while it may have to be sent or drawn

import { previewOf } from "./previews.js";
import * as server from "./server.js";
import * as storage from "./storage.js";

const AT_ONCE = 4; // Enough to make batches, and few enough that a large drop does not fill the server's queue.
const BAD_FILE = [413, 422]; // Sending it again would change nothing.
const UNREADABLE = "this browser cannot read the file; check that it is still there and yours to open, then add it again";

export const entries = new Map();
/** "change" has the entry as its detail, also when it is removed. "unsaved" and "silence" have none. */
export const events = new EventTarget();
export const textOf = (entry) => entry.correction ?? entry.answer.caption;
export const canRetry = (entry) => entry.state === "failed" && Boolean(entry.file);
export const inOrder = () => [...entries.values()].sort((a, b) => (a.id < b.id ? -1 : 1));
export const wouldBeLost = (entry) => entry.state === "waiting" && !storage.hasPhoto(entry);

const tell = (type, detail) => events.dispatchEvent(new CustomEvent(type, { detail }));

function update(entry, fields) {
  Object.assign(entry, fields);
  if (!entries.has(entry.id)) return;
  if (entry.state === "done" && entry.preview !== undefined) entry.file = null;
  storage.save(entry).catch(() => tell("unsaved"));
  tell("change", entry);
}

class Queue {
  waiting = new Set();
  #busy = new Set();

  constructor(atOnce, work) {
    Object.assign(this, { atOnce, work });
  }

  add(entry) {
    this.waiting.add(entry);
    this.#next();
  }

  #next() {
    for (const entry of this.waiting) {
      if (this.#busy.size >= this.atOnce) return;
      if (this.#busy.has(entry)) continue;
      this.waiting.delete(entry);
      if (!entries.has(entry.id)) continue;
      this.#busy.add(entry);
      this.work(entry).finally(() => {
        this.#busy.delete(entry);
        this.#next();
      });
    }
  }
}

async function isReadable(file) {
  try {
    const reader = file.stream().getReader();
    await reader.read();
    await reader.cancel();
    return true;
  } catch {
    return false;
  }
}

const drawing = new Queue(2, async (entry) => {
  if (!entry.file || entry.preview) return;
  const { state } = entry;
  const preview = await previewOf(entry.file, state === "done");
  if (preview || entry.state === state) update(entry, { preview }); // Or a retry has queued it again.
});

function finish(entry, fields) {
  update(entry, { preview: entry.preview ?? (fields.file === null ? null : undefined), ...fields });
  drawing.add(entry);
}

const sending = new Queue(AT_ONCE, async (entry) => {
  if (entry.state !== "waiting") return;
  try {
    finish(entry, { state: "done", answer: await server.caption(entry.file) });
  } catch ({ message, status }) {
    // A browser reports a file that it cannot read just as it does a server that is gone.
    if (!(await isReadable(entry.file))) finish(entry, { state: "failed", error: UNREADABLE, file: null });
    else if (BAD_FILE.includes(status)) finish(entry, { state: "failed", error: message, file: null });
    else {
      finish(entry, { state: "failed", error: message });
      if (!status) await giveUpIfGone(message);
    }
  }
});

/** Or each photo in the queue would wait its own half minute on a frozen server. */
async function giveUpIfGone(error) {
  tell("silence");
  if (!sending.waiting.size || (await server.health().catch(() => null))) return;
  for (const entry of sending.waiting) if (entry.state === "waiting") finish(entry, { state: "failed", error });
  sending.waiting.clear();
}

function take(entry) {
  entries.set(entry.id, entry);
  if (entry.state === "waiting" && !entry.file) {
    finish(entry, { state: "failed", error: "the page closed before this photo was sent; add it again", file: null });
  } else if (entry.state === "waiting") sending.add(entry);
  else if (entry.preview === undefined) drawing.add(entry);
}

/** Newer drops come first, each in its own order. A file that failed before takes the place of its failure. */
export function add(files, folderNames = new Set()) {
  const failed = new Map(inOrder().flatMap((entry) => (entry.state === "failed" ? [[entry.stamp, entry]] : [])));
  const batch = `${9e12 - Date.now()} ${Math.random()}`;
  const added = [...files].map((file, index) => {
    const entry = {
      id: `${batch} ${String(index).padStart(9)}`,
      name: file.name.toWellFormed() || "photo",
      stamp: JSON.stringify([file.name, file.size, file.lastModified]),
      state: "waiting",
      file,
    };
    if (failed.has(entry.stamp)) remove([failed.get(entry.stamp)]);
    if (!folderNames.has(file.name)) return entry;
    const error = "this is a folder; drop the photos in it, or run captk caption on it";
    return { ...entry, state: "failed", error, file: null, preview: null };
  });
  put(added);
  return added;
}

export function put(list) {
  for (const entry of list) {
    take(entry);
    update(entry, {});
  }
}

export function remove(list) {
  for (const entry of list) {
    entries.delete(entry.id);
    storage.forget(entry).catch(() => tell("unsaved"));
    tell("change", entry);
  }
}

export function retry(entry) {
  update(entry, { state: "waiting", error: null });
  sending.add(entry);
}

/** A caption is one line. */
export function correct(entry, text) {
  const line = text.toWellFormed().replace(/\s+/g, " ").trim();
  update(entry, { correction: line === entry.answer.caption ? null : line });
}

export async function restore() {
  for (const entry of await storage.load().catch(() => (tell("unsaved"), []))) {
    take(entry);
    tell("change", entry);
  }
}
