import { api, useCall } from "./api";
import { count, sentence } from "./format";
import type { Pool } from "./gen/extender/v1/pools_pb";
import { Icon } from "./parts/Icon";
import { Answered, Empty, Notice } from "./parts/states";
import { address, param, setParams } from "./route";

const MOST_NODES = 200;

export function Pools() {
  const label = param("label");
  const call = useCall((options) => api.validatePool({ label: label.trim() }, options), [label], {
    delayMs: 300,
    everyMs: 10_000,
  });
  const trouble = (pool: Pool) =>
    pool.findings.filter((each) => each.severity === "error").length * 100 + pool.findings.length;
  return (
    <main class="document">
      <header class="beside">
        <div class="grow">
          <h1>Pools</h1>
          <p class="faint">Are the nodes of each pool interchangeable?</p>
        </div>
        <label class="field wide">
          <span>Group by node label</span>
          <input
            value={label}
            placeholder="The usual pool labels"
            onInput={(event) => setParams({ label: event.currentTarget.value })}
          />
        </label>
      </header>
      <Answered call={call} what="the pools">
        {({ pools, unpooledNodes }) => (
          <>
            {pools
              .toSorted((a, b) => trouble(b) - trouble(a))
              .map((pool) => (
                <PoolCard key={pool.name} pool={pool} />
              ))}
            {!pools.length && (
              <Empty icon="info" title="No pools">
                No accelerator node has {label ? "that label" : "a pool label"}.
              </Empty>
            )}
            {pools.length > 0 && unpooledNodes > 0 && (
              <p class="faint">
                Not checked: {count(unpooledNodes, "accelerator node")} with no such label.
              </p>
            )}
          </>
        )}
      </Answered>
    </main>
  );
}

function PoolCard({ pool }: { pool: Pool }) {
  const tallies = (["error", "warning"] as const)
    .map((severity) => ({
      severity,
      found: pool.findings.filter((each) => each.severity === severity).length,
    }))
    .filter(({ found }) => found);
  return (
    <article class="card" aria-label={pool.name}>
      <header>
        <div class="grow">
          <h2>{pool.name}</h2>
          <details>
            <summary class="faint">
              {count(pool.nodes.length, "node")}, by {pool.label}
            </summary>
            <p class="names">
              {pool.nodes.slice(0, MOST_NODES).map((node) => (
                <a href={address("cluster", { target: `node:${node}` })}>{node}</a>
              ))}
              {pool.nodes.length > MOST_NODES && "…"}
            </p>
          </details>
        </div>
        {tallies.map(({ severity, found }) => (
          <span class={`badge ${severity}`}>
            <Icon name={severity} /> {count(found, severity)}
          </span>
        ))}
        {!tallies.length && (
          <span class="badge check">
            <Icon name="check" /> No findings
          </span>
        )}
      </header>
      {pool.findings.map((finding) => (
        <Notice severity={finding.severity}>{sentence(finding.message)}</Notice>
      ))}
    </article>
  );
}
