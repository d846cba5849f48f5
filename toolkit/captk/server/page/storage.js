// Keeping the entries in this browser, so that a reload loses nothing.

const MOST_PHOTO_BYTES = 200e6; // Of photos not yet sent. The browser copies each, which a huge drop should not wait for.
const photoSizes = new Map();
let photoBytes = 0;

const database = new Promise((resolve, reject) => {
  const request = indexedDB.open(`captk ${location.pathname}`); // A proxy may put several servers under one origin.
  request.onupgradeneeded = () => {
    request.result.createObjectStore("entries", { keyPath: "id" });
    request.result.createObjectStore("photos");
  };
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

async function transact(name, mode, act) {
  const transaction = (await database).transaction(name, mode);
  const request = act(transaction.objectStore(name));
  transaction.commit(); // Now, since the page may be about to close.
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

function count(id, size) {
  photoBytes += size - (photoSizes.get(id) ?? 0);
  if (size) photoSizes.set(id, size);
  else photoSizes.delete(id);
}

function keepPhoto(id, file) {
  if (photoSizes.has(id) || photoBytes + file.size > MOST_PHOTO_BYTES) return;
  count(id, file.size);
  transact("photos", "readwrite", (store) => store.put(file, id)).catch(() => count(id, 0));
}

async function dropPhoto(id) {
  if (!photoSizes.has(id)) return;
  count(id, 0);
  await transact("photos", "readwrite", (store) => store.delete(id));
}

export const hasPhoto = (entry) => photoSizes.has(entry.id);

export async function save({ file, ...record }) {
  await Promise.all([
    transact("entries", "readwrite", (store) => store.put(record)),
    file ? keepPhoto(record.id, file) : dropPhoto(record.id),
  ]);
}

export async function forget({ id }) {
  await Promise.all([transact("entries", "readwrite", (store) => store.delete(id)), dropPhoto(id)]);
}

export async function load() {
  const [entries, ids] = await Promise.all([
    transact("entries", "readonly", (store) => store.getAll()),
    transact("photos", "readonly", (store) => store.getAllKeys()),
  ]);
  const withPhoto = new Set(ids);
  for (const entry of entries.filter(({ id }) => withPhoto.has(id))) {
    entry.file = await transact("photos", "readonly", (store) => store.get(entry.id));
    count(entry.id, entry.file?.size ?? 0);
  }
  return entries;
}
