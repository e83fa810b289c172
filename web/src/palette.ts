// Categories come from Okabe and Ito's and Paul Tol's sets for colour blindness, and amounts vary in
// lightness. Health and traffic also have marks and dashes, so colour is never the only cue.
import type { Theme } from "./theme";

export const SURFACES = {
  light: {
    ground: "#f3f4f7",
    rack: "#ffffff",
    rackEdge: "#dcdfe6",
    node: "#f6f7f9",
    idle: "#dfe3ea",
    other: "#bcc3d0",
    healthy: "#a9cdea",
    ink: "#171b24",
    faint: "#5f6879",
    memory: ["#c3dbf7", "#92bdf0", "#5f9ae4", "#3573cf", "#1c4c9e"],
  },
  dark: {
    ground: "#0d1015",
    rack: "#171b23",
    rackEdge: "#2a303c",
    node: "#1c212b",
    idle: "#2b323f",
    other: "#485265",
    healthy: "#2f5c82",
    ink: "#e9ecf2",
    faint: "#97a0b2",
    memory: ["#25426d", "#2c5ca3", "#3f7ed6", "#6ba5ee", "#a9cefa"],
  },
} satisfies Record<Theme, unknown>;

export const SICK = "#d5480b";
export const WARY = "#f0c23a";
export const CORDONED = "#8a8f9c";

const JOBS = "#4477cc #e69f00 #109e79 #cc79a7 #66c5ee #9a9a33 #8659c7 #a3683f #7fd1b0 #aa3377";
const JOB_COLOURS = JOBS.split(" ");

export function jobColour(key: number): string {
  return JOB_COLOURS[(key - 1) % JOB_COLOURS.length];
}

// Viridis, without its darkest end.
const STAGES = "#52449b #3f5fa3 #2f7c9c #23978f #2fb17e #66c95e #aedb3c #f2e03a".split(" ");

export function stageColour(stage: number, stages: number): string {
  return STAGES[stages > 1 ? Math.round((stage / (stages - 1)) * (STAGES.length - 1)) : 0];
}

export const TRAFFIC: Record<string, { label: string; colour: string; dash: number[] }> = {
  tp: { label: "Tensor", colour: "#109e79", dash: [] },
  cp: { label: "Context", colour: "#2fa9e0", dash: [9, 4, 2, 4] },
  ep: { label: "Expert", colour: "#d55e00", dash: [2, 4] },
  fsdp: { label: "FSDP", colour: "#9b6be0", dash: [12, 4] },
  dp: { label: "Data", colour: "#e69f00", dash: [] },
  pp: { label: "Pipeline", colour: "#d665a6", dash: [6, 4] },
};

export function termColour(name: string): string {
  const colours: Record<string, string> = {
    weights: "#2b5cb8",
    gradients: "#5b93e3",
    optimizer: "#a3c8f3",
    activations: "#e69f00",
    logits: "#f5d56b",
    buffers: "#109e79",
    fragmentation: "#b4bac6",
  };
  return colours[name] ?? "#747d8e";
}

/** Black or white, whichever reads on `colour`. */
export function inkOn(colour: string): string {
  const [r, g, b] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  return 0.299 * r + 0.587 * g + 0.114 * b > 135 ? "#10141c" : "#ffffff";
}
