// Requests to the server. Each one carries the token from the page's address.

const token = new URLSearchParams(location.search).get("token");

/** The server has understood a request, and declined it with a reason for the user. */
export class Refusal extends Error {}

export function address(path) {
  return `${path}${path.includes("?") ? "&" : "?"}token=${token}`;
}

async function request(path, options) {
  const response = await fetch(address(path), options);
  if (response.ok) return response.json();
  // A server that was started again has another token, so to this page it is still gone.
  if (response.status === 403) throw new Error("The token is out of date.");
  const answer = await response.json().catch(() => ({}));
  throw new Refusal(answer.error ?? "agriuq could not do that. Its terminal may say why.");
}

export const get = (path) => request(path);

export const post = (path, body = {}) =>
  request(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

/** Changes on their way to the server, in order. The browser keeps them until they are saved. */
export class Outbox {
  constructor(project, onRefusal) {
    this.key = `agriuq outbox ${project}`;
    this.onRefusal = onRefusal;
  }

  get waiting() {
    return JSON.parse(localStorage.getItem(this.key) ?? "[]");
  }

  add(path, body) {
    localStorage.setItem(this.key, JSON.stringify([...this.waiting, { path, body }]));
  }

  /** Send all that waits. It throws if the server is gone, and then keeps the rest. */
  send() {
    return navigator.locks.request(this.key, async () => {
      for (let change; (change = this.waiting[0]); ) {
        try {
          await post(change.path, change.body);
        } catch (error) {
          if (!(error instanceof Refusal)) throw error;
          this.onRefusal(error.message);
        }
        localStorage.setItem(this.key, JSON.stringify(this.waiting.slice(1)));
      }
    });
  }
}
