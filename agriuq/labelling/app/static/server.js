// Requests to the server. Each one carries the token from the page's address.

const token = new URLSearchParams(location.search).get("token");
const RETRY_MS = 1500;

/** The server has understood a request, and declined it with a reason for the user. */
export class Refusal extends Error {}

/** A refusal for a reason that may pass, such as a file that QGIS is writing. */
export class Busy extends Refusal {}

/** The name of the season's flight that the page shows, and that its requests are about. */
let shownFlight = null;
export const showFlight = (name) => (shownFlight = name);

const withQuery = (path, query) => `${path}${path.includes("?") ? "&" : "?"}${query}`;
const namesFlight = (path) => /[?&]flight=/.test(path);

/** Return a path that names a flight, unless it does already or the project is no season. */
export function ofFlight(path, name = shownFlight) {
  return name && !namesFlight(path) ? withQuery(path, `flight=${encodeURIComponent(name)}`) : path;
}

export const address = (path) => withQuery(ofFlight(path), `token=${token}`);

async function request(path, options) {
  const asked = shownFlight;
  const response = await fetch(address(path), options);
  const answer = await (response.ok ? response.json() : response.json().catch(() => ({})));
  // The answer is of another flight than the one now shown, and is dropped without a word.
  if (asked !== shownFlight && !namesFlight(path)) throw new Refusal("");
  if (response.ok) return answer;
  // It is another project's server, so to this page its own is still gone.
  if (response.status === 403) throw new Error("The token is not this server's.");
  const Reason = response.status >= 500 ? Busy : Refusal;
  throw new Reason(answer.error ?? "agriuq could not do that. Its terminal may say why.");
}

export const get = (path) => request(path);

export const post = (path, body = {}) =>
  request(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

export const upload = (path, file) => request(path, { method: "POST", body: file });

/** Changes on their way to the server, in order. The browser keeps them until they are saved. */
export class Outbox {
  /** `say` is given the reason for a refusal, and the notes that come with a saved change. */
  constructor(project, say) {
    this.key = `agriuq outbox ${project}`;
    this.say = say;
    /** Why the first change that waits could not be saved yet, if the server has said so. */
    this.obstacle = null;
    this.nextTry = 0;
  }

  get waiting() {
    return JSON.parse(localStorage.getItem(this.key) ?? "[]");
  }

  /** Add a change, and return it. Its key lets the server know it again, if its answer gets lost. */
  add(path, body) {
    const change = { path: ofFlight(withQuery(path, `key=${crypto.randomUUID()}`)), body };
    localStorage.setItem(this.key, JSON.stringify([...this.waiting, change]));
    return change;
  }

  /** Give up the first change that waits. */
  discard() {
    return navigator.locks.request(this.key, () => this.dropFirst());
  }

  dropFirst() {
    localStorage.setItem(this.key, JSON.stringify(this.waiting.slice(1)));
    this.obstacle = null;
    this.nextTry = 0;
  }

  /** Send what waits, until the server is busy. It throws if the server is gone. */
  send() {
    return navigator.locks.request(this.key, async () => {
      while (this.waiting.length && Date.now() >= this.nextTry) {
        const [{ path, body }] = this.waiting;
        try {
          const answer = await post(path, body);
          this.say(answer?.notes?.join(" "));
        } catch (error) {
          if (!(error instanceof Refusal)) throw error;
          if (error instanceof Busy) {
            this.obstacle = error.message;
            this.nextTry = Date.now() + RETRY_MS;
            return;
          }
          this.say(error.message);
        }
        this.dropFirst();
      }
      if (!this.waiting.length) this.obstacle = null;
    });
  }
}
