import { api, useCall } from "../api";
import { sentence } from "../format";
import type { ListPresetsResponse, PlanSuggestion } from "../gen/extender/v1/plan_pb";
import type { Scenario } from "../gen/extender/v1/scene_pb";
import { Atlas } from "../map/atlas";
import { SceneMap } from "../map/SceneMap";
import { Traffic } from "../map/Traffic";
import { plain, Select } from "../parts/fields";
import { Answered, Loading, Notice } from "../parts/states";
import { address, param, route, setParams } from "../route";
import { type Bench, benchFrom, benchOf, Draft, paramsOf } from "./draft";
import { Form } from "./Form";
import { MemoryChart } from "./MemoryChart";
import { Headline, Suggestions } from "./Outcome";

const TYPING_MS = 150;

export function Workbench() {
  const call = useCall(
    (options) => Promise.all([api.listPresets({}, options), api.listScenarios({}, options)]),
    [],
  );
  if (call.reply) return <Loaded presets={call.reply[0]} scenarios={call.reply[1].scenarios} />;
  return (
    <main class="document">
      <Answered call={call} what="the workbench">
        {() => null}
      </Answered>
    </main>
  );
}

function change(bench: Bench, step = false) {
  setParams({ ...paramsOf(bench), scenario: "custom", at: "" }, { step });
}

function Loaded({ presets, scenarios }: { presets: ListPresetsResponse; scenarios: Scenario[] }) {
  const named = param("scenario") || (param("spec") ? "custom" : scenarios[0].name);
  const scenario = scenarios.find((each) => each.name === named);
  const draft = new Draft(scenario ? benchOf(scenario) : benchFrom(route.value.params));
  const workbench = draft.request;
  const inputs = [JSON.stringify(paramsOf(workbench))];
  const ask = { text: workbench.spec, device: workbench.device, devices: workbench.devices };
  const options = { delayMs: TYPING_MS };
  const planned = useCall((call) => api.plan(ask, call), inputs, options);
  const drawn = useCall(
    async (call) => {
      const source = { source: { case: "workbench", value: workbench } } as const;
      const { scene } = await api.getScene({ source, brief: true }, call);
      return { source, atlas: new Atlas(scene!) };
    },
    inputs,
    options,
  );
  const plan = planned.reply;
  const failure = planned.failure ?? drawn.failure;
  const choose = (name: string) => (location.hash = address("workbench", { scenario: name }));
  const atlas = drawn.reply?.atlas;
  const job = atlas?.scene.jobs[0];
  // The scene's first warning repeats any verdict but FITS.
  const notes = atlas?.scene.warnings.slice(job!.verdict === "FITS" ? 0 : 1) ?? [];
  const apply = ({ annotation, layout }: PlanSuggestion) =>
    change({ ...draft.bench, spec: annotation, devices: layout!.devices }, true);
  return (
    <main class="split workbench">
      <aside class="sidebar" aria-label="The job">
        <Select
          label="Scenario"
          options={plain(scenarios.map((each) => each.name))}
          value={scenario?.name ?? "custom"}
          onChange={choose}
        />
        <Form
          draft={draft}
          presets={presets}
          layout={planned.failure ? undefined : plan?.layout}
          onChange={change}
        />
      </aside>
      <div class="results" aria-busy={planned.loading || drawn.loading}>
        {failure && (
          <div role="alert">
            <Notice severity={failure.refused ? "error" : "warning"}>
              {failure.refused
                ? failure.message
                : `Disconnected. ${sentence(failure.message)} Trying again…`}
            </Notice>
          </div>
        )}
        {!plan && !failure && <Loading what="the analysis" />}
        {plan && (
          <div class={planned.failure ? "outcome stale" : "outcome"} inert={!!planned.failure}>
            <Headline plan={plan} />
            <MemoryChart plan={plan} />
            <section aria-label="Traffic">
              <h3>Traffic</h3>
              {atlas && <Traffic totals={atlas.scene.traffic} />}
            </section>
            {plan.suggestions.length > 0 && (
              <Suggestions suggestions={plan.suggestions} onApply={apply} />
            )}
            {[...new Set([...plan.warnings, ...notes])].map((warning) => (
              <Notice severity="info">{sentence(warning)}</Notice>
            ))}
          </div>
        )}
        {drawn.reply && (
          <div class={drawn.failure ? "stale scene" : "scene"}>
            <SceneMap
              {...drawn.reply}
              picked={job}
              modes={["memory", "stage"]}
              defaultMode={job!.stages > 1 && job!.verdict !== "EXCEEDS" ? "stage" : "memory"}
            />
          </div>
        )}
      </div>
    </main>
  );
}
