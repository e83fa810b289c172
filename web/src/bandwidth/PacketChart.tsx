import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { number } from "../format";
import type { PacketDistribution, PacketSize } from "../gen/extender/v1/bandwidth_pb";
import { Table } from "./Table";

const [HEIGHT, LEFT, TOP, BOTTOM] = [220, 46, 26, 180];
const LABEL_WIDTH = 68;
const TICKS = [0, 1, 2, 3, 4];

/** The least round step that covers `most` in four. */
function step(most: number, least: number): number {
  const rough = Math.max(most / 4, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  return [1, 2, 5, 10].map((digit) => digit * power).find((round) => round >= rough)!;
}

export function PacketChart({ distribution }: { distribution: PacketDistribution }) {
  const { transport, problem } = distribution;
  // Labels have four places, so that the smallest packets would all read 0.
  const points = distribution.points.map((point) =>
    point.label === "0" && point.sizeMb ? { ...point, label: point.sizeMb.toFixed(6) } : point,
  );
  const [asTable, setAsTable] = useState(false);
  return (
    <article class="card chart" aria-label={`${transport} packets`}>
      <header>
        <h2 class="grow">{transport}</h2>
        {points.length > 0 && (
          <button class="link small" onClick={() => setAsTable(!asTable)}>
            {asTable ? "Show the chart" : "Show the data"}
          </button>
        )}
      </header>
      {!points.length && <p class="faint no-data">No data{problem && `: ${problem}`}</p>}
      {points.length > 0 && (asTable ? <Data points={points} /> : <Plot points={points} />)}
    </article>
  );
}

function Plot({ points }: { points: PacketSize[] }) {
  const element = useRef<SVGSVGElement>(null);
  const [width, setWidth] = useState(480);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry.contentRect.width));
    observer.observe(element.current!.parentElement!);
    return () => observer.disconnect();
  }, []);
  const right = width - LEFT;
  const countStep = step(Math.max(...points.map((point) => point.count)), 1);
  const speedStep = step(Math.max(...points.map((point) => point.bandwidthGbPerS)), 0.0001);
  const band = (right - LEFT) / points.length;
  const bar = Math.min(band * 0.7, 36);
  const x = (at: number) => LEFT + (at + 0.5) * band;
  const y = (steps: number) => BOTTOM - (steps / 4) * (BOTTOM - TOP);
  const speeds = points.map((point, at) => [x(at), y(point.bandwidthGbPerS / speedStep)]);
  const labelEvery = Math.ceil(LABEL_WIDTH / band);
  return (
    <svg
      ref={element}
      width={width}
      height={HEIGHT}
      role="img"
      aria-label="Packets and bandwidth by packet size"
    >
      <rect class="bar" x={LEFT} y="3" width="9" height="9" rx="2" />
      <text x={LEFT + 14} y="11.5">
        Packets
      </text>
      <path class="line" d={`M${right - 48} 7.5h14`} />
      <text x={right} y="11.5" text-anchor="end">
        GB/s
      </text>
      {TICKS.map((tick) => (
        <g>
          <path class="rule" d={`M${LEFT} ${y(tick)}H${right}`} />
          <text x={LEFT - 8} y={y(tick) + 4} text-anchor="end">
            {number(tick * countStep)}
          </text>
          <text x={right + 8} y={y(tick) + 4}>
            {number(tick * speedStep, 4)}
          </text>
        </g>
      ))}
      {points.map(({ label, count, bandwidthGbPerS }, at) => (
        <g>
          <title>{`${label} MB: ${number(count)} packets at ${number(bandwidthGbPerS, 4)} GB/s`}</title>
          <rect
            class="bar"
            x={x(at) - bar / 2}
            y={y(count / countStep)}
            width={bar}
            height={BOTTOM - y(count / countStep)}
          />
          {at % labelEvery === 0 && (
            <text x={x(at)} y={BOTTOM + 16} text-anchor="middle">
              {label}
            </text>
          )}
        </g>
      ))}
      <polyline class="line" points={speeds.join(" ")} />
      {points.length <= 60 && speeds.map(([cx, cy]) => <circle cx={cx} cy={cy} r="3" />)}
      <text x={width / 2} y={HEIGHT - 4} text-anchor="middle">
        Packet size, MB
      </text>
    </svg>
  );
}

function Data({ points }: { points: PacketSize[] }) {
  return (
    <Table
      columns={["Packet size (MB)", "Packets", "Bandwidth (GB/s)"]}
      rows={points.map((point) => [point.label, point.count, point.bandwidthGbPerS])}
    />
  );
}
