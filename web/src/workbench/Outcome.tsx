import { useEffect, useState } from "preact/hooks";
import { count, duration, gib, number } from "../format";
import {
  Fit_Verdict,
  type PlanResponse,
  type PlanSuggestion,
  PlanSuggestion_Kind,
} from "../gen/extender/v1/plan_pb";
import { VerdictBadge } from "../parts/states";

const KINDS: Partial<Record<PlanSuggestion_Kind, string>> = {
  [PlanSuggestion_Kind.SMALLEST_CHANGE]: "Smallest change",
  [PlanSuggestion_Kind.FASTEST]: "Among the fastest",
  [PlanSuggestion_Kind.LEAST_DEVICES]: "Fewest devices",
};

export function Headline({ plan }: { plan: PlanResponse }) {
  const time = plan.verdict === Fit_Verdict.EXCEEDS ? undefined : plan.stepTime;
  const step = time && ` · an estimated ${duration(time.seconds)} a step`;
  return (
    <header class="headline">
      <div class="grow" role="status">
        <h1>
          <VerdictBadge verdict={Fit_Verdict[plan.verdict]} />
          Peaks at {gib(plan.needBytes)} of a device’s {gib(plan.usableBytes)}
        </h1>
        <p class="faint">
          {number(plan.parameters / 1e9, 1)}B parameters on {count(plan.layout!.devices, "device")}
          {step}
        </p>
      </div>
      <CopyButton
        text={`xpu-extender.io/training: |\n${plan.annotation.replace(/^(?=.)/gm, "  ")}`}
      />
    </header>
  );
}

function CopyButton({ text }: { text: string }) {
  const [outcome, setOutcome] = useState("");
  useEffect(() => setOutcome(""), [text]);
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      setOutcome("Copied");
    } catch {
      setOutcome("The browser refused to copy");
    }
  };
  return (
    <button aria-live="polite" onClick={copy}>
      {outcome || "Copy the annotation"}
    </button>
  );
}

export function Suggestions(props: {
  suggestions: PlanSuggestion[];
  onApply: (chosen: PlanSuggestion) => void;
}) {
  return (
    <section class="suggestions" aria-label="What would fit">
      <h3>What would fit</h3>
      {props.suggestions.map((each) => (
        <div class="suggestion">
          <div class="grow">
            <p>{each.change}</p>
            <p class="faint small">
              {KINDS[each.kind]} · {count(each.layout!.devices, "device")} · {gib(each.needBytes)}
              {each.stepSeconds > 0 && ` · about ${duration(each.stepSeconds)} a step`}
            </p>
          </div>
          <button
            class="primary"
            aria-label={`Apply ${each.change}`}
            onClick={() => props.onApply(each)}
          >
            Apply
          </button>
        </div>
      ))}
    </section>
  );
}
