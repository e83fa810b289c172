// A scene, indexed for drawing and for finding things by name or by position.
import type { Scene, SceneJob, SceneLink, SceneNode, SceneRack } from "../gen/extender/v1/scene_pb";
import { TRAFFIC } from "../palette";

export interface Point {
  x: number;
  y: number;
}

export interface Box extends Point {
  width: number;
  height: number;
}

export interface Place {
  kind: "rack" | "node" | "device" | "link";
  id: string;
  box: Box;
}

/** A link as a quadratic curve. */
export interface Wire {
  link: SceneLink;
  start: Point;
  control: Point;
  end: Point;
  box: Box;
}

export function overlaps(a: Box, b: Box): boolean {
  return (
    a.x <= b.x + b.width && b.x <= a.x + a.width && a.y <= b.y + b.height && b.y <= a.y + a.height
  );
}

export function around(boxes: Box[]): Box {
  let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const box of boxes) {
    [left, right] = [Math.min(left, box.x), Math.max(right, box.x + box.width)];
    [top, bottom] = [Math.min(top, box.y), Math.max(bottom, box.y + box.height)];
  }
  return { x: left, y: top, width: right - left, height: bottom - top };
}

export function centre(box: Box): Point {
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
}

export function deviceBox(node: SceneNode, position: number): Box {
  const { origin, columns, size, pitch } = node.grid!;
  const x = origin!.x + (position % columns) * pitch;
  return { x, y: origin!.y + Math.floor(position / columns) * pitch, width: size, height: size };
}

export function rackTitle(name: string): string {
  return name.slice(name.lastIndexOf("/") + 1) || "No rack label";
}

export function targetOf(place?: Place): string {
  return place ? `${place.kind}:${place.id}` : "";
}

const dot = ({ x, y }: Point): Box => ({ x, y, width: 0, height: 0 });
const rackPlace = (rack: SceneRack): Place => ({ kind: "rack", id: rack.name, box: rack.frame! });
const nodePlace = (node: SceneNode): Place => ({ kind: "node", id: node.name, box: node.frame! });
const linkPlace = (wire: Wire): Place => ({ kind: "link", id: wire.link.id, box: wire.box });

function wire(link: SceneLink, start: Point, end: Point, bend: number): Wire {
  const length = Math.hypot(end.x - start.x, end.y - start.y) || 1;
  const control = {
    x: (start.x + end.x) / 2 + ((end.y - start.y) / length) * bend,
    y: (start.y + end.y) / 2 - ((end.x - start.x) / length) * bend,
  };
  return { link, start, control, end, box: around([start, control, end].map(dot)) };
}

/** Each type of traffic bends by its own amount, so links with the same ends stay apart. */
function arcs(links: SceneLink[], side: 1 | -1): Wire[] {
  const order = Object.keys(TRAFFIC).filter((type) => links.some((link) => link.traffic === type));
  return links.map((link) => {
    const [start, end] = [link.start!, link.end!];
    const length = Math.hypot(end.x - start.x, end.y - start.y);
    const lane = order.indexOf(link.traffic);
    const bend =
      link.scope === "rack"
        ? Math.min(length, 1400) * (0.16 + 0.1 * lane)
        : 26 + 14 * lane + Math.min(length, 400) * 0.14;
    return wire(link, start, end, side * bend);
  });
}

function buses(links: SceneLink[]): Wire[] {
  const order = [...new Set(links.map((link) => link.traffic))];
  return links.map((link) => {
    const y = link.end!.y + (14 * (order.indexOf(link.traffic) + 1)) / (order.length + 1);
    return wire(link, { x: link.start!.x, y }, { x: link.end!.x, y }, 0);
  });
}

function distance(wire: Wire, point: Point): number {
  const { start, control, end } = wire;
  const steps = Math.ceil(Math.min(wire.box.width + wire.box.height, 4000) / 4) || 1;
  let nearest = Infinity;
  for (let step = 0; step <= steps; step++) {
    const [t, u] = [step / steps, 1 - step / steps];
    const x = u * u * start.x + 2 * u * t * control.x + t * t * end.x;
    const y = u * u * start.y + 2 * u * t * control.y + t * t * end.y;
    nearest = Math.min(nearest, Math.hypot(x - point.x, y - point.y));
  }
  return nearest;
}

export class Atlas {
  readonly nodes = new Map<string, SceneNode>();
  readonly nodesByRack = new Map<string, SceneNode[]>();
  readonly jobs: Map<number, SceneJob>;
  readonly wires: Wire[];

  constructor(readonly scene: Scene) {
    for (const rack of scene.racks) this.nodesByRack.set(rack.name, []);
    for (const node of scene.nodes) {
      this.nodes.set(node.name, node);
      this.nodesByRack.get(node.rack)!.push(node);
    }
    this.jobs = new Map(scene.jobs.map((job) => [job.key, job]));
    this.wires = [
      ...buses(scene.busLinks),
      ...arcs(scene.rowLinks, 1),
      ...arcs(scene.columnLinks, -1),
    ];
  }

  /** The place that `targetOf` names. */
  find(target: string): Place | undefined {
    const [, kind, id] = /^(\w+):(.*)$/s.exec(target) ?? [];
    if (kind === "device") {
      const node = this.find(`node:${id.slice(0, id.lastIndexOf("/"))}`);
      return node && this.inside(node).find((device) => device.id === id);
    }
    if (kind === "node") return this.nodes.has(id) ? nodePlace(this.nodes.get(id)!) : undefined;
    if (kind === "link") return this.wires.map(linkPlace).find((link) => link.id === id);
    return kind === "rack" ? this.inside().find((rack) => rack.id === id) : undefined;
  }

  /** What a place holds; with none, the racks. */
  inside(place?: Place): Place[] {
    if (!place) return this.scene.racks.map(rackPlace);
    if (place.kind === "rack") return this.nodesByRack.get(place.id)!.map(nodePlace);
    if (place.kind !== "node") return [];
    const node = this.nodes.get(place.id)!;
    return node.devices.map((device, position) => ({
      kind: "device",
      id: `${node.name}/${device.index}`,
      box: deviceBox(node, position),
    }));
  }

  holder(place: Place): Place | undefined {
    if (place.kind === "node") return this.find(`rack:${this.nodes.get(place.id)!.rack}`);
    if (place.kind !== "device") return undefined;
    return this.find(`node:${place.id.slice(0, place.id.lastIndexOf("/"))}`);
  }

  /** The innermost place at `point`, at most `depth` levels below racks. */
  at(point: Point, depth: number): Place | undefined {
    let found: Place | undefined;
    for (let level = 0; level <= depth; level++) {
      const inner = this.inside(found).find((place) => overlaps(place.box, dot(point)));
      if (!inner) break;
      found = inner;
    }
    return found;
  }

  linkNear(point: Point, reach: number, wires: Wire[]): Place | undefined {
    const area = { x: point.x - reach, y: point.y - reach, width: 2 * reach, height: 2 * reach };
    const near = wires.findLast(
      (wire) => overlaps(wire.box, area) && distance(wire, point) < reach,
    );
    return near && linkPlace(near);
  }

  /** The links of a place's own level that end on it, heaviest first. */
  linksOf(place: Place): SceneLink[] {
    const scopes = { rack: ["rack"], node: ["node", "device"], device: [], link: [] }[place.kind];
    return this.wires
      .map((wire) => wire.link)
      .filter((link) => (scopes as string[]).includes(link.scope))
      .filter((link) => [link.start!, link.end!].some((end) => overlaps(place.box, dot(end))))
      .sort((a, b) => b.bytesPerStep - a.bytesPerStep);
  }

  nodesOf(job: SceneJob): SceneNode[] {
    return this.scene.nodes.filter((node) =>
      node.devices.some((each) => each.jobs.includes(job.key)),
    );
  }
}
