import { volume } from "../format";
import type { SceneTraffic } from "../gen/extender/v1/scene_pb";
import { TRAFFIC } from "../palette";
import { param, setParams } from "../route";

export function hiddenTraffic(): string[] {
  return param("hide").split(",").filter(Boolean);
}

export function Dashes({ traffic }: { traffic: string }) {
  const { colour, dash } = TRAFFIC[traffic];
  return (
    <svg class="dashes" viewBox="0 0 18 4" aria-hidden="true">
      <path d="M0 2h18" stroke={colour} stroke-width="3" stroke-dasharray={dash.join(" ")} />
    </svg>
  );
}

/** What a job sends, with a switch for each type's links. */
export function Traffic({ totals }: { totals: SceneTraffic[] }) {
  const hidden = hiddenTraffic();
  const toggle = (type: string) => {
    const others = hidden.filter((each) => each !== type);
    setParams({ hide: (hidden.includes(type) ? others : [...others, type]).join(",") });
  };
  if (!totals.length) return <p class="faint">No traffic between devices.</p>;
  return (
    <table class="traffic">
      <thead>
        <tr>
          <th>Estimate per step</th>
          <th class="figure">Total</th>
          <th class="figure">Cross-rack</th>
        </tr>
      </thead>
      <tbody>
        {totals.map(({ traffic, bytesPerStep, crossRackBytesPerStep }) => (
          <tr key={traffic}>
            <td>
              <label>
                <input
                  type="checkbox"
                  role="switch"
                  checked={!hidden.includes(traffic)}
                  onChange={() => toggle(traffic)}
                />
                <Dashes traffic={traffic} />
                {TRAFFIC[traffic].label}
              </label>
            </td>
            <td class="figure">{volume(bytesPerStep)}</td>
            <td class="figure">{crossRackBytesPerStep ? volume(crossRackBytesPerStep) : "–"}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
