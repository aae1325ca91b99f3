export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function api(path, query = {}, method = "GET") {
  // From the origin, since fetch refuses a page's URL that has credentials in it.
  const url = new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, { method, headers: { "X-Tenterhook-Action": "1" }, signal: AbortSignal.timeout(8000) });
  const body = await response.json();
  if (!response.ok) throw new Refusal(response.status, body.error);
  return body;
}
