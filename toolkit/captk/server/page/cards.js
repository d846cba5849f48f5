// One card for each entry. File names and captions go in as text only, never as markup.

import { check, correct, entries, oneLine, textOf } from "./entries.js";
import { canRetry, retry } from "./work.js";

const UNSURE = 0.5; // As for the command.
const SURE = 0.8;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

const list = document.querySelector("#cards");
const cards = new Map();

export const cardOf = (entry) => cards.get(entry.id);
export const isUnsure = (entry) => verdict(entry)[0] === "unsure";

/** A class and its words. */
function verdict({ state, answer, correction, isChecked }) {
  if (state !== "done") return ["", ""];
  if (correction != null) return ["corrected", "Corrected"];
  if (isChecked) return ["checked", "Checked"];
  if (answer.confidence === null) return ["", ""];
  if (answer.confidence < UNSURE) return ["unsure", "Unsure: check it"];
  return answer.confidence < SURE ? ["fair", "Fairly sure"] : ["sure", "Confident"];
}

/** By most of its words. dir="auto" goes by the first, which may be a brand in Latin letters. */
export function direction(text) {
  const words = text.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  return 2 * words.filter((word) => RIGHT_TO_LEFT.test(word)).length >= Math.max(words.length, 1) ? "rtl" : "ltr";
}

function create(entry, { copy, discard, restore }) {
  const card = document.importNode(document.querySelector("#card").content.firstElementChild, true);
  const field = card.querySelector(".caption");
  card.dataset.id = entry.id;
  card.ariaLabel = card.querySelector(".name").textContent = entry.name;
  card.tabIndex = -1;
  field.ariaLabel = `Caption of ${entry.name}`;
  field.oninput = () => correct(entry, field.value);
  field.onkeydown = (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    card.querySelector(".copy").focus();
  };
  field.onblur = () => fill(card, entry);
  const actions = {
    copy: () => copy(entry),
    remove: () => discard(entry),
    check: () => check(entry, !entry.isChecked),
    retry: () => {
      card.focus(); // The button is about to go.
      retry(entry);
    },
    restore: () => {
      restore(entry);
      card.querySelector(".copy").focus();
    },
  };
  for (const [name, act] of Object.entries(actions)) {
    const button = card.querySelector(`.${name}`);
    button.ariaLabel = `${button.textContent} ${name === "remove" || name === "retry" ? "" : "the caption of "}${entry.name}`;
    // The second click of a double click may land on whichever button has moved into the first one's place.
    button.onclick = ({ detail: clicks }) => clicks > 1 || act();
  }
  list.insertBefore(card, following(entry.id));
  return card;
}

function following(id) {
  let [low, high] = [0, list.children.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (list.children[middle].dataset.id < id) low = middle + 1;
    else high = middle;
  }
  return list.children[low] ?? null;
}

function fill(card, entry) {
  const part = (name) => card.querySelector(`.${name}`);
  const done = entry.state === "done";
  card.className = entry.state;
  part("message").textContent = done ? "" : (entry.error ?? "Waiting for its caption…");
  part("field").hidden = part("copy").hidden = !done;
  part("retry").hidden = !canRetry(entry);
  part("restore").hidden = entry.correction == null;
  const [level, words] = verdict(entry);
  [part("confidence").dataset.level, part("confidence").textContent] = [level, words];
  part("check").hidden = level !== "unsure" && level !== "checked";
  part("check").ariaPressed = level === "checked";
  if (level === "unsure") card.toggleAttribute("data-listed", true);
  if (done) {
    const { confidence, milliseconds, tags = [] } = entry.answer; // Older records have no tags.
    part("tags").textContent = tags.join(" · ");
    const isTyping = document.activeElement === part("caption") && oneLine(part("caption").value) === textOf(entry);
    if (!isTyping) part("caption").value = textOf(entry);
    part("field").dataset.text = part("caption").value; // A hidden copy, which makes the field as tall as its text.
    part("field").dir = direction(textOf(entry));
    part("time").textContent = `${Math.round(milliseconds)} ms`;
    const chance = `The chance that the main subject is right: about ${Math.round(confidence * 100)}%`;
    part("confidence").title = entry.correction == null ? chance : "";
  }
  const image = card.querySelector("img");
  part("photo").classList.toggle("none", entry.preview === null || (!entry.preview && entry.tab === null));
  if (entry.preview && image.hidden) {
    image.src = URL.createObjectURL(new Blob([entry.preview], { type: "image/jpeg" }));
    image.hidden = false;
  }
}

/** A card that is corrected or checked meanwhile stays, so that nothing moves under the pointer. */
export function showOnlyUnsure(only) {
  list.classList.toggle("only-unsure", only);
  for (const entry of entries.values()) cardOf(entry).toggleAttribute("data-listed", isUnsure(entry));
}

/** Make, change or remove the entry's card. */
export function show(entry, actions) {
  if (entries.has(entry.id)) {
    if (!cards.has(entry.id)) cards.set(entry.id, create(entry, actions));
    fill(cardOf(entry), entry);
  } else if (cards.has(entry.id)) {
    URL.revokeObjectURL(cardOf(entry).querySelector("img").src);
    cardOf(entry).remove();
    cards.delete(entry.id);
  }
}
