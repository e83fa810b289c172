import { useState } from "preact/hooks";
import { sentence } from "../format";
import type { AnalyzeBandwidthResponse, TransportRow } from "../gen/extender/v1/bandwidth_pb";
import { Icon } from "../parts/Icon";
import { Notice } from "../parts/states";
import { PacketChart } from "./PacketChart";
import { Table } from "./Table";

const FIGURES = ["Transit size (MB)", "Transit time (ms)", "Bandwidth (GB/s)"];

export function Report({ report }: { report: AnalyzeBandwidthResponse }) {
  const { findings, table, distributions, runs, links, sources } = report;
  return (
    <>
      <section class="card" aria-label="Findings">
        <h2>Findings</h2>
        {findings.map((finding) => (
          <Notice severity={finding.severity}>{sentence(finding.message)}</Notice>
        ))}
        {!findings.length && <p class="faint">Nothing stands out in these files.</p>}
      </section>
      {table.length > 0 && <Transports rows={table} />}
      <div class="charts">
        {distributions.map((each) => (
          <PacketChart key={each.transport} distribution={each} />
        ))}
      </div>
      {runs.length > 0 && (
        <section class="card" aria-label="Benchmark runs">
          <h2>Benchmark runs</h2>
          <Table
            names={3}
            columns={[
              "File",
              "Test",
              "Outcome",
              "Ranks",
              "Largest (MB)",
              "Algorithm (GB/s)",
              "Bus (GB/s)",
            ]}
            rows={runs.map((run) => [
              run.file,
              run.test || run.tool,
              run.failure ? "failed" : "passed",
              run.rankCount || undefined,
              run.largestMb,
              run.algorithmGbPerS,
              run.busGbPerS,
            ])}
          />
        </section>
      )}
      {links.length > 0 && (
        <section class="card" aria-label="Links">
          <h2>Links, slowest first</h2>
          <Table
            names={2}
            columns={["Ranks", "Transport", ...FIGURES]}
            rows={links.map((link) => [
              `${link.source} → ${link.destination}${link.group && ` of group ${link.group}`}`,
              link.transport,
              link.sizeMb,
              link.timeMs,
              link.bandwidthGbPerS,
            ])}
          />
        </section>
      )}
      <details class="card">
        <summary>What each file was read as</summary>
        <Table
          names={2}
          columns={["File", "Format"]}
          rows={sources.map((each) => [each.name, each.format])}
        />
      </details>
    </>
  );
}

function Transports({ rows }: { rows: TransportRow[] }) {
  const [expanded, setExpanded] = useState(true);
  const figures = (row: TransportRow) => [
    row.sizeMb,
    row.timeMs,
    row.bandwidthGbPerS,
    row.largePacketRatio,
  ];
  const name = (row: TransportRow) =>
    row.children.length ? (
      <button class="link parent" aria-expanded={expanded} onClick={() => setExpanded(!expanded)}>
        <Icon name="chevron" />
        {row.transport}
      </button>
    ) : (
      <span class="leaf">{row.transport}</span>
    );
  return (
    <section class="card" aria-label="Transports">
      <h2>Transports</h2>
      <Table
        columns={["Transport", ...FIGURES, "Large packet ratio"]}
        rows={rows.flatMap((row) => [
          [name(row), ...figures(row)],
          ...(expanded ? row.children : []).map((child) => [
            <span class="leaf child">{child.transport}</span>,
            ...figures(child),
          ]),
        ])}
      />
    </section>
  );
}
