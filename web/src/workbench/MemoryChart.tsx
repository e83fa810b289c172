import { gib, sentence } from "../format";
import { Fit_Verdict, type PlanResponse } from "../gen/extender/v1/plan_pb";
import { termColour } from "../palette";
import { Swatch } from "../parts/Swatch";
import { TermsBar } from "../parts/TermsBar";

export function MemoryChart({ plan }: { plan: PlanResponse }) {
  const { stages, usableBytes, needBytes } = plan;
  const fullBytes = Math.max(usableBytes, needBytes) * 1.02;
  const limit = `${(100 * usableBytes) / fullBytes}%`;
  const rowHeight = stages.length === 1 ? 36 : Math.min(22, 128 / stages.length);
  const labelEvery = Math.ceil(stages.length / 8);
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
      <ol class="stages" style={{ "--limit": limit, "--row": `${rowHeight}px` }}>
        {stages.map((stage) => (
          <li
            key={stage.stage}
            class={stage.stage % labelEvery ? "unlabelled" : ""}
            title={`Stage ${stage.stage}: ${gib(stage.deviceBytes)}`}
          >
            <span class="faint">Stage {stage.stage}</span>
            <TermsBar terms={stage.terms} fullBytes={fullBytes} />
            <span class={stage.verdict === Fit_Verdict.EXCEEDS ? "figure over" : "figure"}>
              {gib(stage.deviceBytes)}
            </span>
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
