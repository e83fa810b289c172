import { type SceneDevice, SceneHealth, type SceneJob } from "../gen/extender/v1/scene_pb";
import { CORDONED, jobColour, SICK, stageColour, SURFACES, WARY } from "../palette";
import type { Theme } from "../theme";
import type { Atlas } from "./atlas";

export const MODES = ["memory", "health", "job", "stage"] as const;
export type Mode = (typeof MODES)[number];

export const AILMENTS: Partial<
  Record<SceneHealth, { label: string; colour: string; mark: string }>
> = {
  [SceneHealth.DEGRADED]: { label: "Node problem", colour: WARY, mark: "!" },
  [SceneHealth.CORDONED]: { label: "Cordoned", colour: CORDONED, mark: "/" },
  [SceneHealth.UNHEALTHY]: { label: "Unhealthy", colour: SICK, mark: "×" },
};

/** How a node or a rack looks from too far to see its devices. */
export interface Summary {
  colour: string;
  worst: SceneHealth;
}

export class Colouring {
  readonly surfaces;
  private readonly summaries = new Map<object, Summary>();

  /** With a `picked` job, all other jobs are grey. */
  constructor(
    readonly atlas: Atlas,
    readonly mode: Mode,
    theme: Theme,
    readonly picked?: SceneJob,
  ) {
    this.surfaces = SURFACES[theme];
  }

  isPicked(device: SceneDevice): boolean {
    return !!this.picked && device.jobs.includes(this.picked.key);
  }

  /** One colour, or one for each job that shares the device. */
  of(device: SceneDevice): string[] {
    const { idle, other, healthy, memory } = this.surfaces;
    const ailment = AILMENTS[device.health];
    if (this.mode === "health") return [ailment?.colour ?? healthy];
    if (device.health > SceneHealth.DEGRADED) return [ailment!.colour];
    if (!device.jobs.length && !device.usedGib) return [idle];
    if (this.picked && !this.isPicked(device)) return [other];
    if (this.mode === "memory") {
      // A device of unknown size can only be held whole.
      const share = device.memoryGib ? device.usedGib / device.memoryGib : 1;
      return [share > 1 ? WARY : memory[Math.min(Math.floor(share * 5), 4)]];
    }
    if (!device.jobs.length) return [other];
    if (this.mode === "job") return (this.picked ? [this.picked.key] : device.jobs).map(jobColour);
    const { stages } = this.atlas.jobs.get(device.jobs[0])!;
    return [device.stage === undefined ? other : stageColour(device.stage, stages)];
  }

  /** The commonest colour, so that a rack's colour is always one in the legend. */
  summary(owner: object, devices: () => SceneDevice[]): Summary {
    let summary = this.summaries.get(owner);
    if (summary) return summary;
    const all = devices();
    const picked = all.filter((device) => this.isPicked(device));
    const votes = new Map<string, number>();
    for (const device of picked.length ? picked : all) {
      const [colour] = this.of(device);
      votes.set(colour, (votes.get(colour) ?? 0) + 1);
    }
    summary = {
      colour: [...votes].sort((a, b) => b[1] - a[1])[0]?.[0] ?? WARY,
      worst: all.reduce<number>((worst, device) => Math.max(worst, device.health), 0),
    };
    this.summaries.set(owner, summary);
    return summary;
  }
}
