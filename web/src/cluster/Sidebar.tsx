import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count, number, sentence } from "../format";
import { SceneHealth, type SceneJob } from "../gen/extender/v1/scene_pb";
import type { Atlas } from "../map/atlas";
import { AILMENTS } from "../map/colouring";
import { Traffic } from "../map/Traffic";
import { jobColour } from "../palette";
import { Icon } from "../parts/Icon";
import { Notice, VerdictBadge } from "../parts/states";
import { Swatch } from "../parts/Swatch";
import { param, setParams } from "../route";
import { type Match, search } from "./search";

const MOST_ROWS = 50;
const MOST_AILING = 5;

function go(params: Match["params"]) {
  setParams({ ...params, at: "" }, { step: true });
}

/** `current`: the scene's links and warnings are those of the job that the address names. */
export function Sidebar(props: {
  atlas: Atlas;
  picked?: SceneJob;
  current: boolean;
  lostBecause?: string;
}) {
  const { atlas, picked } = props;
  const { scene } = atlas;
  const [query, setQuery] = useState("");
  const input = useRef<HTMLInputElement>(null);
  const target = param("target");
  const found = useMemo(() => atlas.find(target), [atlas, target]);
  const gone = props.current && !found && target.replace(":", " ");
  const searching = query.trim() !== "";
  const matches = useMemo(() => (searching ? search(scene, query, MOST_ROWS) : []), [scene, query]);
  const choose = (match?: Match) => {
    if (!match) return;
    go(match.params);
    setQuery("");
    document.querySelector("canvas")!.focus();
  };
  useLayoutEffect(() => {
    const focusOnSlash = (event: KeyboardEvent) => {
      if (event.key !== "/" || event.target === input.current) return;
      event.preventDefault();
      input.current!.focus();
    };
    addEventListener("keydown", focusOnSlash);
    return () => removeEventListener("keydown", focusOnSlash);
  }, []);
  return (
    <aside class="sidebar" aria-label="Jobs and search">
      <label class="search">
        <Icon name="search" />
        <input
          ref={input}
          type="search"
          aria-label="Search by node, pod or job"
          placeholder="Node, pod or job"
          value={query}
          onInput={(event) => setQuery(event.currentTarget.value)}
          onKeyDown={(event) => event.key === "Enter" && choose(matches[0])}
        />
        {!query && <kbd>/</kbd>}
      </label>
      {props.lostBecause && <Notice severity="error">{props.lostBecause}</Notice>}
      {searching ? (
        <section aria-label="Matches">
          {matches.map((match) => (
            <button class="row" onClick={() => choose(match)}>
              <span class="grow">{match.name}</span>
              <span class="faint small">{match.kind}</span>
            </button>
          ))}
          {!matches.length && <p class="faint">No node, pod or job has that in its name.</p>}
        </section>
      ) : (
        <>
          {picked ? (
            <Picked atlas={atlas} job={picked} current={props.current} />
          ) : (
            <Counts atlas={atlas} />
          )}
          {props.current &&
            scene.warnings.map((warning) => (
              <Notice severity="warning">{sentence(warning)}</Notice>
            ))}
          {gone && <Notice severity="warning">{`The cluster has no ${gone}.`}</Notice>}
          {!picked && <Ailing atlas={atlas} />}
          <Jobs jobs={scene.jobs} picked={picked} />
        </>
      )}
    </aside>
  );
}

function Counts({ atlas }: { atlas: Atlas }) {
  const { racks, nodes, devices, devicesInUse } = atlas.scene.counts!;
  return (
    <section class="counts" aria-label="Counts">
      <p>
        <strong>{number(devicesInUse)}</strong> of {count(devices, "device")} in use
      </p>
      <div class="share">
        <div style={{ width: `${(100 * devicesInUse) / (devices || 1)}%` }} />
      </div>
      <p class="faint">
        {count(nodes, "node")}
        {racks > 0 && ` in ${count(racks, "rack")}`}
      </p>
    </section>
  );
}

function Ailing({ atlas }: { atlas: Atlas }) {
  const [all, setAll] = useState(false);
  const rows = useMemo(
    () =>
      atlas.scene.nodes
        .flatMap(({ name, kind, devices, problems }) => [
          ...devices
            .filter((device) => device.health > SceneHealth.DEGRADED)
            .map(({ index, health }) => ({
              name,
              health,
              note: `${kind} ${index}`,
              target: `device:${name}/${index}`,
            })),
          ...problems.map((note) => ({
            name,
            health: SceneHealth.DEGRADED,
            note,
            target: `node:${name}`,
          })),
        ])
        .sort((a, b) => b.health - a.health),
    [atlas],
  );
  if (!rows.length) return null;
  return (
    <section aria-label="Needs attention">
      <h3>
        Needs attention <span>{number(rows.length)}</span>
      </h3>
      {rows.slice(0, all ? 10 * MOST_ROWS : MOST_AILING).map(({ name, health, note, target }) => (
        <button class="row" title={AILMENTS[health]!.label} onClick={() => go({ target })}>
          <Swatch {...AILMENTS[health]!} />
          <span class="grow">{name}</span>
          <span class="faint small">{note}</span>
        </button>
      ))}
      {rows.length > MOST_AILING && (
        <button class="link small" onClick={() => setAll(!all)}>
          {all ? "Show fewer" : "Show more"}
        </button>
      )}
    </section>
  );
}

function Picked({ atlas, job, current }: { atlas: Atlas; job: SceneJob; current: boolean }) {
  const nodes = atlas.nodesOf(job);
  const racks = new Set(nodes.map((node) => node.rack).filter(Boolean)).size;
  return (
    <section class="picked" aria-label="Picked job">
      <button
        class="icon close"
        aria-label="Show all jobs"
        onClick={() => go({ job: "", target: "" })}
      >
        <Icon name="close" />
      </button>
      <h2>{job.name}</h2>
      <p class="faint">{job.layout || "It has no training spec, so its traffic is unknown."}</p>
      <p>
        {count(job.devices, "device")} on {count(nodes.length, "node")}
        {racks > 0 && ` in ${count(racks, "rack")}`}
      </p>
      {job.verdict && <VerdictBadge verdict={job.verdict} />}
      {current && atlas.scene.traffic.length > 0 && <Traffic totals={atlas.scene.traffic} />}
    </section>
  );
}

function Jobs({ jobs, picked }: { jobs: SceneJob[]; picked?: SceneJob }) {
  const largest = jobs
    .toSorted((a, b) => b.devices - a.devices || a.key - b.key)
    .slice(0, MOST_ROWS);
  return (
    <section aria-label="Jobs">
      <h3>
        Jobs <span>{number(jobs.length)}</span>
      </h3>
      {largest.map((job) => (
        <button
          key={job.name}
          class="row"
          title={job.name}
          aria-pressed={job === picked}
          onClick={() => go({ job: job === picked ? "" : job.name, target: "" })}
        >
          <Swatch colour={jobColour(job.key)} />
          <span class="grow">{job.name}</span>
          <span class="faint figure">{number(job.devices)}</span>
        </button>
      ))}
      {!jobs.length && <p class="faint">No pod holds a device.</p>}
      {jobs.length > MOST_ROWS && (
        <p class="faint small">The {MOST_ROWS} largest. Search for the others.</p>
      )}
    </section>
  );
}
