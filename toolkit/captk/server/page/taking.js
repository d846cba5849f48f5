// Taking captions away: to the clipboard, or as a file.

import { textOf } from "./entries.js";
import * as server from "./server.js";

export async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Browsers keep that from a page on plain HTTP, such as one opened from a phone on the same network.
  const [focused, field] = [document.activeElement, document.createElement("textarea")];
  Object.assign(field, { value: text, readOnly: true, className: "unseen" });
  document.body.append(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  focused.focus({ preventScroll: true });
  if (!copied) throw new Error("the browser refused");
}

/** No line begins with a user's text, so a spreadsheet takes none for a formula. */
export const asList = (entries) =>
  entries.map((entry) => `• ${entry.name.replace(/\s/g, " ")}: ${textOf(entry)}\n`).join("");

function rowOf(entry) {
  if (entry.state !== "done") return { path: entry.name, error: entry.error };
  const confidence = entry.correction == null ? entry.answer.confidence : null; // It was of the model's words.
  return { path: entry.name, caption: textOf(entry), score: entry.answer.score, confidence };
}

/** The server writes the file, with the code of `captk caption --out`. */
export async function download(entries) {
  const href = URL.createObjectURL(await server.csv(entries.map(rowOf)));
  Object.assign(document.createElement("a"), { href, download: "captions.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
