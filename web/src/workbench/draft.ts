// The spec's text is the one truth. The form reads it and edits it, keeping whatever else it holds.
import { type Document, isMap, parseDocument } from "yaml";
import type { Scenario, Workbench } from "../gen/extender/v1/scene_pb";

export type Bench = Omit<Workbench, "$typeName" | "$unknown">;

export function paramsOf({ spec, device, devices, devicesPerNode, nodesPerRack }: Bench) {
  return { spec, device, devices, perNode: devicesPerNode, perRack: nodesPerRack };
}

/** A whole number that fits the API's fields; 0 for anything else. */
export function whole(text: string): number {
  return /^\d{1,9}$/.test(text) ? Number(text) : 0;
}

export function benchFrom(params: URLSearchParams): Bench {
  const text = (name: string) => params.get(name) ?? "";
  return {
    spec: text("spec"),
    device: text("device") || "h100-80gb",
    devices: whole(text("devices")),
    devicesPerNode: whole(text("perNode")),
    nodesPerRack: whole(text("perRack")),
  };
}

/** Without the opening comment, which the first edit would make untrue. */
export function benchOf({ workbench }: Scenario): Bench {
  return { ...workbench!, spec: workbench!.spec.replace(/^(#.*\n)+/, "") };
}

const DP = ["parallelism", "dp"];

export class Draft {
  private readonly document: Document;

  constructor(readonly bench: Bench) {
    this.document = parseDocument(bench.spec);
  }

  /** The form cannot edit text that is not a mapping. */
  get editable(): boolean {
    const degrees = this.document.get("parallelism");
    return (
      !this.document.errors.length &&
      isMap(this.document.contents) &&
      (degrees === undefined || isMap(degrees))
    );
  }

  get(...path: string[]): string {
    const value = this.document.getIn(path);
    return value === undefined ? "" : typeof value === "object" ? "custom" : String(value);
  }

  /** What to tell the service. A spec that gives dp has its size already. */
  get request(): Bench {
    return this.get(...DP) ? { ...this.bench, devices: 0 } : this.bench;
  }

  get devices(): number {
    if (!this.get(...DP)) return this.bench.devices;
    return ["tp", "pp", "cp", "dp"].reduce(
      (all, name) => all * (whole(this.get("parallelism", name)) || 1),
      1,
    );
  }

  /** The number of devices stays as other values change, and dp takes up the rest. */
  with(path: string[], value: string): Bench {
    const document = this.withoutDp();
    if (value) document.setIn(path, /^\d{1,15}$/.test(value) ? Number(value) : value);
    else if (document.hasIn(path)) document.deleteIn(path);
    return { ...this.bench, spec: written(document), devices: this.devices };
  }

  withDevices(devices: number): Bench {
    return { ...this.bench, spec: written(this.withoutDp()), devices };
  }

  private withoutDp(): Document {
    const document = this.document.clone();
    if (document.hasIn(DP)) document.deleteIn(DP);
    return document;
  }
}

function written(document: Document): string {
  return document.toString({ flowCollectionPadding: false });
}
