// Draws only what is in view, and only the kinds of thing that the zoom is close enough for.
import { number } from "../format";
import {
  type LevelOfDetail,
  type SceneDevice,
  SceneHealth,
  type SceneNode,
  type SceneRack,
} from "../gen/extender/v1/scene_pb";
import { inkOn, TRAFFIC, WARY } from "../palette";
import { type Box, centre, deviceBox, overlaps, type Place, rackTitle, type Wire } from "./atlas";
import { AILMENTS, type Colouring, type Summary } from "./colouring";
import type { Pen } from "./Pen";

export enum Level {
  Racks,
  Nodes,
  Devices,
  Labels,
  Details,
}

export function levelAt(scale: number, policy: LevelOfDetail): Level {
  const { nodesFrom, devicesFrom, labelsFrom, detailsFrom } = policy;
  return [nodesFrom, devicesFrom, labelsFrom, detailsFrom].filter((from) => scale * 100 >= from)
    .length;
}

export function wiresAt(level: Level, wires: Wire[]): Wire[] {
  // Close up, links between racks would only hide the devices.
  return wires.filter(({ link }) =>
    link.scope === "rack" ? level < Level.Details : level >= Level.Devices,
  );
}

export class Picture {
  readonly drawn = { racks: 0, nodes: 0, devices: 0, links: 0 };
  private readonly level: Level;
  private readonly scale: number;

  constructor(
    private readonly pen: Pen,
    private readonly colouring: Colouring,
  ) {
    this.scale = pen.view.scale;
    this.level = levelAt(this.scale, colouring.atlas.scene.levelOfDetail!);
  }

  racks() {
    const { view } = this.pen;
    const withTitles = { ...view, height: view.height + 60 };
    const racks = this.colouring.atlas.scene.racks.filter((rack) =>
      overlaps(rack.frame!, withTitles),
    );
    const nodesOf = (rack: SceneRack) => this.colouring.atlas.nodesByRack.get(rack.name)!;
    this.drawn.racks = racks.length;
    if (this.level === Level.Racks) {
      return this.blocks(racks, (rack) => nodesOf(rack).flatMap((node) => node.devices));
    }
    racks.forEach((rack) => this.rack(rack, nodesOf(rack)));
    const nodes = racks.flatMap(nodesOf).filter((node) => overlaps(node.frame!, view));
    this.drawn.nodes = nodes.length;
    if (this.level === Level.Nodes) this.blocks(nodes, (node) => node.devices);
    else nodes.forEach((node) => this.node(node));
  }

  /** Racks or nodes in one colour each, with a dot on those that hide a sick device. */
  private blocks<Owner extends SceneRack | SceneNode>(
    owners: Owner[],
    devices: (owner: Owner) => SceneDevice[],
  ) {
    const { pen, colouring } = this;
    const looks = owners.map((owner): [Box, Summary] => [
      pen.box(owner.frame!),
      colouring.summary(owner, () => devices(owner)),
    ]);
    for (const [box, { colour }] of looks) {
      // Rounding to pixels would close some of the gaps between nodes.
      const height = box.height - (this.level === Level.Nodes ? 1 : 0);
      pen.fill({ ...box, height }, colour, height > 14 ? 2 : 0);
    }
    for (const [box, { worst }] of looks) {
      const ailment = AILMENTS[worst];
      if (!ailment) continue;
      const { x, y } = centre(box);
      const spot = { x: x - 3, y: y - 3, width: 6, height: 6 };
      pen.fill(spot, ailment.colour, 3);
      pen.outline(spot, colouring.surfaces.rack, 3);
    }
  }

  private rack(rack: SceneRack, nodes: SceneNode[]) {
    const { pen, scale } = this;
    const { rack: paper, rackEdge, ink, faint } = this.colouring.surfaces;
    const box = pen.box(rack.frame!);
    const radius = Math.min(14 * scale, 12);
    pen.fill(box, paper, radius);
    if (this.level < Level.Devices) return;
    pen.outline(box, rackEdge, radius);
    if (scale < 0.2) return;
    const size = Math.min(10.5 + 3 * scale, 15);
    const y = box.y - size * 0.8;
    const title = { size, colour: ink, weight: 600, room: box.width };
    const room = box.width - pen.text(rackTitle(rack.name), box.x + 2, y, title) - 14;
    const models = new Set(nodes.map((node) => node.model).filter(Boolean));
    const note = models.size > 2 ? `${models.size} models` : [...models].join(", ");
    if (room > note.length * size * 0.5) {
      pen.text(note, box.x + box.width - 2, y, { size: size - 1.5, colour: faint, align: "right" });
    }
  }

  private node(node: SceneNode) {
    const { pen, scale, level } = this;
    const { surfaces } = this.colouring;
    const box = pen.box(node.frame!);
    const radius = Math.min(7 * scale, 9);
    if (level >= Level.Labels) pen.fill(box, surfaces.node, radius);
    if (node.problems.length) pen.outline(box, WARY, radius, 1.5);
    if (level >= Level.Labels) {
      const size = Math.min(7.5 + 4.5 * scale, 15);
      const [inset, y] = [8 * scale, box.y + 13 * scale];
      const name = { size, colour: surfaces.faint, room: box.width - 2 * inset };
      const room = name.room - pen.text(node.name, box.x + inset, y, name) - 8;
      const note = node.problems[0] ?? "";
      if (note && room > note.length * size * 0.55) {
        const lettering = { size, colour: surfaces.ink, weight: 600, align: "right" } as const;
        pen.text(note, box.x + box.width - inset, y, lettering);
      }
    }
    node.devices.forEach((device, position) => {
      const frame = deviceBox(node, position);
      if (overlaps(frame, pen.view)) this.device(device, node.kind, pen.box(frame));
    });
  }

  private device(device: SceneDevice, kind: string, box: Box) {
    const { pen, colouring } = this;
    const colours = colouring.of(device);
    const radius = Math.min(box.width / 8, 10);
    this.drawn.devices++;
    pen.fill(box, colours[0], radius);
    if (colours.length > 1) this.stripes(box, colours, radius);
    const { x, y } = centre(box);
    const write = (text: string, size: number, down = 0, weight = 600) =>
      pen.text(text, x, y + 0.5 + down * box.height, {
        size,
        weight,
        colour: inkOn(colours[0]),
        align: "center",
      });
    const ownFault = device.health > SceneHealth.DEGRADED || colouring.mode === "health";
    const ailment = ownFault ? AILMENTS[device.health] : undefined;
    const ranked = colouring.isPicked(device) && device.rank !== undefined;
    if (this.level === Level.Details) {
      const size = Math.min(box.width / 5.2, 17);
      const used = device.usedGib
        ? `${number(device.usedGib, device.usedGib < 10 ? 1 : 0)} GiB`
        : "";
      write(ranked ? `rank ${device.rank}` : `${kind} ${device.index}`, size, -0.13);
      const state = used || (device.jobs.length ? "in use" : "idle");
      write(ailment?.label.split(" ").at(-1)!.toLowerCase() ?? state, size * 0.9, 0.15, 450);
    } else if (ailment && box.width >= 7) {
      write(ailment.mark, box.width * 0.8, -0.04);
    } else if (ranked) {
      const size = Math.min((box.width * 1.35) / Math.max(String(device.rank).length, 3), 13);
      if (size >= 8) write(String(device.rank), size, 0, 500);
    }
  }

  private stripes(box: Box, colours: string[], radius: number) {
    const { context } = this.pen;
    const width = box.width / colours.length;
    context.save();
    context.beginPath();
    context.roundRect(box.x, box.y, box.width, box.height, radius);
    context.clip();
    colours.forEach((colour, at) =>
      this.pen.fill({ ...box, x: box.x + at * width, width }, colour),
    );
    context.restore();
  }

  links(wires: Wire[], raised: (Place | undefined)[]) {
    const { pen, scale } = this;
    const { context } = pen;
    const shown = wiresAt(this.level, wires).filter((wire) => overlaps(wire.box, pen.view));
    const heaviest = wires.reduce((most, wire) => Math.max(most, wire.link.bytesPerStep), 1);
    // Dashes and haloes cost more than they tell in a crowd.
    const few = shown.length < 600;
    this.drawn.links = shown.length;
    const betweenRacks = shown.filter((wire) => wire.link.scope === "rack").length;
    const boldness = Math.min(Math.sqrt(60 / betweenRacks), 1);
    for (const { link, start, control, end } of shown) {
      const { colour, dash } = TRAFFIC[link.traffic];
      const isRaised = raised.some((place) => place?.kind === "link" && place.id === link.id);
      const weight = Math.max(1 + Math.log10(link.bytesPerStep / heaviest) / 4, 0);
      const between = link.scope === "rack";
      const width = between
        ? (1.5 + 2 * weight) * Math.min(0.5 + scale, 1) * boldness
        : Math.min(0.7 + 1.4 * scale, 3);
      const [from, via, to] = [start, control, end].map((point) => pen.point(point));
      const path = new Path2D(`M${from.x} ${from.y}Q${via.x} ${via.y} ${to.x} ${to.y}`);
      if (between && few) this.stroke(path, this.colouring.surfaces.rack, width + 2, []);
      this.stroke(path, colour, width + (isRaised ? 2 : 0), few ? dash : []);
    }
    const hubs = shown.filter((wire) => few && wire.link.scope === "rack");
    context.setLineDash([]);
    for (const end of hubs.flatMap((wire) => [wire.start, wire.end])) {
      const { x, y } = pen.point(end);
      const radius = Math.min(2 + 5 * scale, 4.5);
      const hub = { x: x - radius, y: y - radius, width: 2 * radius, height: 2 * radius };
      pen.fill(hub, this.colouring.surfaces.ink, radius);
      pen.outline(hub, this.colouring.surfaces.rack, radius, 1.5);
    }
  }

  private stroke(path: Path2D, colour: string, width: number, dash: number[]) {
    const { context } = this.pen;
    context.strokeStyle = colour;
    context.lineWidth = width;
    context.setLineDash(dash);
    context.stroke(path);
  }

  ring(place: Place | undefined, line: number) {
    if (!place || place.kind === "link") return;
    const box = this.pen.box(place.box);
    const radius = Math.min({ rack: 14, node: 7, device: 5 }[place.kind] * this.scale, 10);
    this.pen.outline(box, this.colouring.surfaces.ink, radius, line, 1);
  }
}
