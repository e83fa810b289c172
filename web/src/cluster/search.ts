import type { Scene } from "../gen/extender/v1/scene_pb";

export interface Match {
  kind: "job" | "node" | "pod";
  name: string;
  /** The address's parameters that show it. */
  params: { job?: string; target: string };
}

/** The first `most` jobs, nodes and pods whose names hold `query`, exact matches first. */
export function search(scene: Scene, query: string, most: number): Match[] {
  const wanted = query.trim().toLowerCase();
  const [exact, partial]: Match[][] = [[], []];
  const offer = (kind: Match["kind"], name: string, params: Match["params"]) => {
    const lower = name.toLowerCase();
    if (lower === wanted || lower.endsWith(`/${wanted}`)) exact.push({ kind, name, params });
    else if (partial.length < most && lower.includes(wanted)) partial.push({ kind, name, params });
  };
  for (const { name } of scene.jobs) offer("job", name, { job: name, target: "" });
  for (const { name } of scene.nodes) offer("node", name, { target: `node:${name}` });
  for (const node of scene.nodes) {
    for (const pod of node.pods) offer("pod", pod, { target: `node:${node.name}` });
  }
  return [...exact, ...partial].slice(0, most);
}
