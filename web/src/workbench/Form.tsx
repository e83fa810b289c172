import { gib } from "../format";
import type { ListPresetsResponse, PlanLayout } from "../gen/extender/v1/plan_pb";
import { Count, plain, Select } from "../parts/fields";
import { type Bench, type Draft, whole } from "./draft";

const DEGREES = { tp: "Tensor", pp: "Pipeline", cp: "Context", ep: "Expert" };

export function Form(props: {
  draft: Draft;
  presets: ListPresetsResponse;
  /** As the service understood the spec, with the framework's defaults. */
  layout?: PlanLayout;
  onChange: (bench: Bench) => void;
}) {
  const { draft, presets, layout, onChange } = props;
  const { bench } = draft;
  const key = (path: string[], otherwise?: string | number) => ({
    value: draft.get(...path) || String(otherwise ?? ""),
    onChange: (value: string) => onChange(draft.with(path, value)),
  });
  const cluster = (name: "devicesPerNode" | "nodesPerRack") => ({
    value: String(bench[name] || ""),
    onChange: (value: string) => onChange({ ...bench, [name]: whole(value) }),
  });
  return (
    <>
      <fieldset disabled={!draft.editable}>
        <legend>Job</legend>
        <div class="fields model">
          <Select
            label="Model"
            options={plain(presets.models.map((model) => model.name))}
            {...key(["model"])}
          />
          <Select
            label="Framework"
            options={plain(presets.frameworks)}
            {...key(["framework"], "megatron")}
          />
        </div>
        <div class="fields">
          <Count label="Sequence" {...key(["seqLen"])} />
          <Count label="Micro-batch" placeholder="1" {...key(["microBatch"])} />
          <Count label="Global batch" {...key(["globalBatch"])} />
        </div>
      </fieldset>
      <fieldset disabled={!draft.editable}>
        <legend>Cluster</legend>
        <Select
          label="Device"
          options={presets.devices.map((each) => [
            each.name,
            `${each.label} · ${gib(each.usableBytes)}`,
          ])}
          value={bench.device}
          onChange={(device) => onChange({ ...bench, device })}
        />
        <div class="fields">
          <Count
            label="Devices"
            value={String(draft.devices || "")}
            onChange={(value) => onChange(draft.withDevices(whole(value)))}
          />
          <Count label="Per node" placeholder="usual" {...cluster("devicesPerNode")} />
          <Count label="Nodes per rack" placeholder="4" {...cluster("nodesPerRack")} />
        </div>
      </fieldset>
      <fieldset disabled={!draft.editable}>
        <legend>Parallelism</legend>
        <div class="fields">
          {Object.entries(DEGREES).map(([name, label]) => (
            <Count label={label} placeholder="1" {...key(["parallelism", name])} />
          ))}
          <label class="field">
            <span>Data</span>
            <output title="What the other degrees leave">{layout?.dp ?? "–"}</output>
          </label>
        </div>
        <div class="fields">
          <Select
            label="Sharding"
            options={[
              ["0", "None"],
              ["1", "ZeRO-1"],
              ["2", "ZeRO-2"],
              ["3", "FSDP, ZeRO-3"],
            ]}
            {...key(["parallelism", "zero"], layout?.zero ?? 0)}
          />
          <Select
            label="Recompute"
            options={plain(["none", "selective", "full"])}
            {...key(["recompute"], layout?.recompute ?? "none")}
          />
        </div>
      </fieldset>
      <label class="field spec">
        <span>Spec</span>
        <textarea
          aria-label="Spec"
          spellcheck={false}
          value={bench.spec}
          onInput={(event) => onChange({ ...bench, spec: event.currentTarget.value })}
        />
      </label>
    </>
  );
}
