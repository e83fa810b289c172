import { useEffect, useState } from "preact/hooks";
import { api, failureOf } from "../api";
import type { Scene, WatchSceneResponse } from "../gen/extender/v1/scene_pb";
import { Atlas } from "../map/atlas";

const RETRY_MS = 1500;
// The service sends something every five seconds, but a large cluster's first scene takes a while.
const SILENCE_MS = 20_000;

export interface Live {
  atlas?: Atlas;
  /** The job whose links the atlas has. */
  job?: string;
  lost?: { why: string; at: Date };
}

function patched(scene: Scene, reply: WatchSceneResponse): Scene {
  const change = reply.scene!;
  const changed = new Map(change.nodes.map((node) => [node.name, node]));
  const jobs = new Map([...scene.jobs, ...change.jobs].map((job) => [job.key, job]));
  reply.removedJobs.forEach((key) => jobs.delete(key));
  const { rowLinks, columnLinks, busLinks, traffic } = reply.sameLinks ? scene : change;
  return {
    ...change,
    ...{ rowLinks, columnLinks, busLinks, traffic },
    racks: scene.racks,
    nodes: scene.nodes.map((node) => changed.get(node.name) ?? node),
    jobs: [...jobs.values()],
  };
}

function useVisible(): boolean {
  const [visible, setVisible] = useState(!document.hidden);
  useEffect(() => {
    const update = () => setVisible(!document.hidden);
    document.addEventListener("visibilitychange", update);
    return () => document.removeEventListener("visibilitychange", update);
  }, []);
  return visible;
}

/** The cluster as it changes. A hidden tab lets go: browsers allow six connections to a host. */
export function useLiveScene(job: string): Live {
  const [live, setLive] = useState<Live>({});
  const visible = useVisible();
  useEffect(() => {
    if (!visible) return;
    const stop = new AbortController();
    const { signal } = stop;
    const follow = async () => {
      let why = "The service closed the connection.";
      const silence = new AbortController();
      const listen = () => {
        clearTimeout(timer);
        timer = setTimeout(() => silence.abort(), SILENCE_MS);
      };
      try {
        listen();
        const options = { signal: AbortSignal.any([signal, silence.signal]) };
        let scene: Scene | undefined;
        for await (const reply of api.watchScene({ job }, options)) {
          listen();
          if (!reply.scene) continue;
          scene = reply.whole ? reply.scene : patched(scene!, reply);
          setLive({ atlas: new Atlas(scene), job });
        }
      } catch (thrown) {
        why = silence.signal.aborted ? "The service does not answer." : failureOf(thrown).message;
      }
      clearTimeout(timer);
      if (signal.aborted) return;
      setLive((last) => ({ ...last, lost: { why, at: last.lost?.at ?? new Date() } }));
      timer = setTimeout(follow, RETRY_MS);
    };
    let timer = setTimeout(follow);
    return () => {
      clearTimeout(timer);
      stop.abort();
    };
  }, [job, visible]);
  return live;
}
