// Everything that makes a view what it is lives in the address, so a link shows the same thing.
import { signal } from "@preact/signals";

type Changes = Record<string, string | number | undefined>;

function read() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash)!;
  return { view: view || "cluster", params: new URLSearchParams(query) };
}

export const route = signal(read());
addEventListener("hashchange", () => (route.value = read()));

export function param(name: string): string {
  return route.value.params.get(name) ?? "";
}

export function address(view: string, changes: Changes, base?: URLSearchParams): string {
  const params = new URLSearchParams(base);
  for (const [name, value] of Object.entries(changes)) {
    if (value) params.set(name, String(value));
    else params.delete(name);
  }
  return params.size ? `#/${view}?${params}` : `#/${view}`;
}

/** An empty value removes its parameter. Only a `step` gets an entry in the browser's history. */
export function setParams(changes: Changes, { step = false } = {}) {
  const { view, params } = route.peek();
  history[step ? "pushState" : "replaceState"](null, "", address(view, changes, params));
  route.value = read();
}

const lastParams = new Map<string, URLSearchParams>();
route.subscribe(({ view, params }) => lastParams.set(view, params));

/** Where a view was left. */
export function lastAddress(view: string): string {
  return address(view, {}, lastParams.get(view));
}
