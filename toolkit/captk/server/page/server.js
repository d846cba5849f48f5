// Requests to the server. Addresses are relative, so that the page works under any path of a reverse proxy.

const PATIENCE_MS = 30_000; // Of silence. An upload that is still moving may take any time.
const HEALTH_PATIENCE_MS = 10_000;

/** `status` is the server's, or 0 if no answer came. */
export class Failure extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

// Not fetch, which cannot tell a slow upload from a frozen server.
function exchange(method, path, body, patience) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    let timer;
    const wait = () => {
      clearTimeout(timer);
      timer = setTimeout(() => request.abort(), patience);
    };
    request.upload.onprogress = request.onprogress = wait;
    request.onloadend = () => clearTimeout(timer);
    request.onload = () => resolve(request);
    request.onerror = () => reject(new Failure("the server cannot be reached; start captk serve, then retry"));
    request.onabort = () => reject(new Failure("the server does not answer; restart captk serve, then retry"));
    request.open(method, path);
    request.responseType = "blob";
    request.send(body);
    wait();
  });
}

async function ask(method, path, body, patience = PATIENCE_MS) {
  for (;;) {
    const answer = await exchange(method, path, body, patience);
    if (answer.status === 200) return answer.response;
    if (answer.status !== 503 || !answer.getResponseHeader("Retry-After") || method === "GET") {
      const { error } = await parsed(answer.response).catch(() => ({})); // A proxy answers with pages of its own.
      throw new Failure(error ?? `the server answered with status ${answer.status}`, answer.status);
    }
    await new Promise((resume) => setTimeout(resume, 1000)); // Its queue is full.
  }
}

async function parsed(blob) {
  try {
    return JSON.parse(await blob.text());
  } catch {
    throw new Failure("the answer did not come from captk; reload the page, then retry", 502);
  }
}

function form(file) {
  const body = new FormData();
  body.append("image", file);
  return body;
}

export const health = async () => parsed(await ask("GET", "health", null, HEALTH_PATIENCE_MS));
export const caption = async (file) => parsed(await ask("POST", "caption", form(file)));
export const preview = (file) => ask("POST", "preview", form(file));
export const csv = (rows) => ask("POST", "captions.csv", new Blob([JSON.stringify({ rows })], { type: "application/json" }));
