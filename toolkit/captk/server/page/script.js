// Addresses are relative, so that the page works under any path of a reverse proxy.
// File names and captions go in as textContent only, never as markup.

const AT_ONCE = 4; // Enough to make batches, and few enough that a large drop does not fill the server's queue.
const picker = document.querySelector("#picker");
const waiting = [];
const tally = { sending: 0, done: 0, failed: 0, all: 0 };

function addCard(file) {
  // Not cloneNode: Chromium then leaves dir="auto" at left to right when the text changes.
  const card = document.importNode(document.querySelector("#card").content.firstElementChild, true);
  const name = card.querySelector(".name");
  name.textContent = name.title = file.name;
  const image = card.querySelector("img");
  image.onerror = () => image.remove(); // Most browsers show neither HEIC nor TIFF, which the server still reads.
  image.src = URL.createObjectURL(file);
  tally.all += 1;
  return card;
}

function showProgress() {
  const failed = tally.failed ? `, ${tally.failed} failed` : "";
  document.querySelector("#progress").textContent = `${tally.done} of ${tally.all} captioned${failed}`;
}

function finish(card, { caption, score, confidence, milliseconds, error }) {
  card.className = error ? "failed" : "done";
  tally[card.className] += 1;
  card.querySelector(".caption").textContent = error ?? caption;
  if (!error) {
    const time = card.querySelector(".time");
    const doubt = confidence !== null && confidence < 0.5 ? "Unsure. " : "";
    time.textContent = `${doubt}${Math.round(milliseconds)} ms`;
    time.title = `Time on the server. Score ${score.toFixed(2)}`;
  }
  showProgress();
}

async function ask(file) {
  const body = new FormData();
  body.append("image", file);
  for (;;) {
    const response = await fetch("caption", { method: "POST", body });
    if (response.status !== 503 || !response.headers.has("Retry-After")) {
      // A proxy in between answers with pages of its own.
      const answer = await response.json().catch(() => ({}));
      return answer.caption || answer.error ? answer : { error: `the server answered with status ${response.status}` };
    }
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}

async function send() {
  tally.sending += 1;
  while (waiting.length) {
    const [file, card] = waiting.shift();
    finish(card, await ask(file).catch(() => ({ error: "the photo could not be sent; is captk serve still running?" })));
  }
  tally.sending -= 1;
}

function add(files, folders = new Set()) {
  if (!files.length) return;
  const cards = document.createDocumentFragment();
  for (const file of files) {
    const card = cards.appendChild(addCard(file));
    if (folders.has(file.name)) finish(card, { error: "this is a folder; drop the photos in it, or run captk caption" });
    else waiting.push([file, card]);
  }
  document.querySelector("#cards").prepend(cards);
  showProgress();
  while (waiting.length && tally.sending < AT_ONCE) send();
}

picker.addEventListener("change", () => {
  add(picker.files);
  picker.value = ""; // Or choosing the same file again would change nothing.
});
addEventListener("paste", (event) => add(event.clipboardData.files));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry());
  add(event.dataTransfer.files, new Set(entries.filter((entry) => entry?.isDirectory).map((entry) => entry.name)));
});

const health = await (await fetch("health")).json();
document.querySelector("#model").textContent = `${health.backend} · ${health.precision} · beam ${health.beam}`;
