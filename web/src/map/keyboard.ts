import { type Atlas, centre, type Place } from "./atlas";

const DIRECTIONS: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

function alike(atlas: Atlas, place: Place): Place[] {
  const holder = atlas.holder(place);
  if (!holder) return atlas.inside();
  // Devices are reached across the nodes of their rack; nodes, across all racks.
  return atlas.inside(atlas.holder(holder)).flatMap((each) => atlas.inside(each));
}

function neighbour(atlas: Atlas, place: Place, [dx, dy]: [number, number]): Place {
  const from = centre(place.box);
  let [best, least] = [place, Infinity];
  for (const other of alike(atlas, place)) {
    const to = centre(other.box);
    const ahead = (to.x - from.x) * dx + (to.y - from.y) * dy;
    const aside = Math.abs((to.x - from.x) * dy + (to.y - from.y) * dx);
    if (ahead > aside / 2 && ahead + 3 * aside < least) [best, least] = [other, ahead + 3 * aside];
  }
  return best;
}

/** Where a key takes the selection; null for a key that does not move it. */
export function afterKey(key: string, atlas: Atlas, selected?: Place): Place | undefined | null {
  if (key === "Enter") return atlas.inside(selected)[0] ?? selected;
  if (key === "Escape") return selected && atlas.holder(selected);
  if (!Object.hasOwn(DIRECTIONS, key)) return null;
  return selected ? neighbour(atlas, selected, DIRECTIONS[key]) : atlas.inside()[0];
}
