import { signal } from "@preact/signals";
import { useRef, useState } from "preact/hooks";
import { api, useCall } from "../api";
import { count } from "../format";
import { plain, Select } from "../parts/fields";
import { Icon } from "../parts/Icon";
import { Answered, Loading, Notice } from "../parts/states";
import { chosen, dropped, type Picked, type Upload, uploads } from "./files";
import { Report } from "./Report";

const CHOICES = [
  ["step", "steps", "Step"],
  ["rank", "ranks", "Rank"],
  ["operator", "operators", "Operator"],
  ["group", "groups", "Process group"],
  ["stage", "stages", "Stage"],
] as const;

// Outlives the view, so that a look at the cluster does not lose the files.
const files = signal<Upload[]>([]);

export function Bandwidth() {
  const [dragging, setDragging] = useState(false);
  const [reading, setReading] = useState(false);
  const [problem, setProblem] = useState("");
  const take = async (picked: Picked[] | Promise<Picked[]>) => {
    setReading(true);
    try {
      files.value = await uploads(await picked);
      setProblem(files.value.length ? "" : "That held no file that we can read.");
    } catch (error) {
      setProblem(`The browser could not read the files: ${(error as Error).message}`);
    }
    setReading(false);
  };
  const loaded = files.value.length > 0;
  return (
    <main
      class="document"
      onDragOver={(event) => (event.preventDefault(), setDragging(true))}
      onDragLeave={() => setDragging(false)}
      onDrop={(event) => (
        event.preventDefault(),
        setDragging(false),
        take(dropped(event.dataTransfer!))
      )}
    >
      <header>
        <h1>Bandwidth</h1>
        <p class="faint">Is it a slow link, small packets or a slow rank?</p>
      </header>
      <div class={`drop ${loaded ? "loaded" : ""} ${dragging ? "dragging" : ""}`}>
        <Icon name="upload" />
        <div>
          <h2>{loaded ? count(files.value.length, "file") : "Drop files or folders here"}</h2>
          <p class="faint">
            {loaded
              ? "Drop others to replace them."
              : "Ascend profiler output, nccl-tests or hccl_test logs, or PyTorch traces. The service keeps nothing."}
          </p>
        </div>
        <div class="buttons">
          <Picker label="Choose files" onPick={take} />
          <Picker label="Choose a folder" folder onPick={take} />
        </div>
      </div>
      {problem && <Notice severity="error">{problem}</Notice>}
      {reading ? <Loading what="the files" /> : loaded && <Analysis files={files.value} />}
    </main>
  );
}

function Picker(props: { label: string; folder?: boolean; onPick: (picked: Picked[]) => void }) {
  const input = useRef<HTMLInputElement>(null);
  return (
    <>
      <button onClick={() => input.current!.click()}>{props.label}</button>
      <input
        ref={input}
        type="file"
        hidden
        multiple
        {...{ webkitdirectory: props.folder }}
        onChange={({ currentTarget }) => {
          props.onPick(chosen(currentTarget.files!));
          currentTarget.value = "";
        }}
      />
    </>
  );
}

function Analysis({ files }: { files: Upload[] }) {
  const [selection, setSelection] = useState<Record<string, string>>({});
  const [chip, setChip] = useState("910b");
  const call = useCall(
    (options) => api.analyzeBandwidth({ files, selection, chip }, options),
    [files, selection, chip],
  );
  const choices = call.reply?.choices;
  const ascend = call.reply?.table.some((row) => row.transport === "SDMA");
  return (
    <div class="stack" aria-busy={call.loading}>
      <div class="fields choices">
        {CHOICES.filter(([name, list]) => choices?.[list].length || selection[name]).map(
          ([name, list, label]) => (
            <Select
              key={name}
              label={label}
              options={[["", "All"], ...plain(choices![list])]}
              value={selection[name] ?? ""}
              onChange={(value) => setSelection({ ...selection, [name]: value })}
            />
          ),
        )}
        {ascend && (
          <Select
            label="Nominal speeds of"
            options={[
              ["910b", "Ascend 910B"],
              ["910", "Ascend 910"],
            ]}
            value={chip}
            onChange={setChip}
          />
        )}
      </div>
      <Answered call={call} what="the analysis">
        {(report) => <Report report={report} />}
      </Answered>
    </div>
  );
}
