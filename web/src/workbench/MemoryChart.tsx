import { gib, sentence } from "../format";
import { Fit_Verdict, type PlanResponse } from "../gen/extender/v1/plan_pb";
import { termColour } from "../palette";
import { Swatch } from "../parts/Swatch";
import { TermsBar } from "../parts/TermsBar";

export function MemoryChart({ plan }: { plan: PlanResponse }) {
  const { stages, usableBytes, needBytes } = plan;
  const fullBytes = Math.max(usableBytes, needBytes) * 1.02;
  const limit = `${(100 * usableBytes) / fullBytes}%`;
  const worst = stages[plan.worstStage];
  const terms = worst.terms.filter((_, at) => stages.some((stage) => stage.terms[at].bytes > 0));
  return (
    <section class="memory" aria-label="Memory by stage">
      <h3>Memory by stage</h3>
      <div class="limit" style={{ "--limit": limit }}>
        <span class={usableBytes < fullBytes / 2 ? "after" : "before"}>
          Limit {gib(usableBytes)}
        </span>
      </div>
      <ol
        class={stages.length > 4 ? "stages many" : "stages"}
        style={{ "--limit": limit }}
        tabIndex={stages.length > 8 ? 0 : undefined}
      >
        {stages.map((stage) => (
          <li key={stage.stage} class={stage.verdict === Fit_Verdict.EXCEEDS ? "over" : ""}>
            <span class="faint">Stage {stage.stage}</span>
            <TermsBar terms={stage.terms} fullBytes={fullBytes} />
            <span class="figure">{gib(stage.deviceBytes)}</span>
          </li>
        ))}
      </ol>
      <ul class="legend">
        {terms.map(({ name }) => (
          <li>
            <Swatch colour={termColour(name)} /> {sentence(name)}
          </li>
        ))}
      </ul>
    </section>
  );
}
