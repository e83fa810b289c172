import { jobColour, stageColour, WARY } from "../palette";
import { Swatch } from "../parts/Swatch";
import { SceneHealth } from "../gen/extender/v1/scene_pb";
import { AILMENTS, type Colouring } from "./colouring";

function Ramp({ from, to, colours }: { from: string; to: string; colours: string[] }) {
  return (
    <li>
      {from}
      <span class="ramp">
        {colours.map((colour) => (
          <Swatch colour={colour} />
        ))}
      </span>
      {to}
    </li>
  );
}

function Key({ label, colour, mark }: { label: string; colour: string; mark?: string }) {
  return (
    <li>
      <Swatch colour={colour} mark={mark} /> {label}
    </li>
  );
}

export function Legend({ colouring }: { colouring: Colouring }) {
  const { mode, surfaces, picked, atlas } = colouring;
  const { counts, jobs } = atlas.scene;
  const stages = Math.min(picked?.stages || 8, 8);
  const stageColours = Array.from({ length: stages }, (_, stage) => stageColour(stage, stages));
  const othersInUse = picked ? jobs.length > 1 : mode === "stage";
  return (
    <ul class="legend floating" aria-label="Legend">
      {mode === "memory" && <Ramp from="0" to="100%" colours={surfaces.memory} />}
      {mode === "memory" && <Key label="Over the limit" colour={WARY} />}
      {mode === "stage" && <Ramp from="First stage" to="last" colours={stageColours} />}
      {mode === "job" && picked && <Key label="This job" colour={jobColour(picked.key)} />}
      {mode === "job" && !picked && (
        <Ramp from="Jobs" to="" colours={[1, 2, 3, 4].map(jobColour)} />
      )}
      {mode === "health" && <Key label="Healthy" colour={surfaces.healthy} />}
      {mode === "health" && <Key {...AILMENTS[SceneHealth.DEGRADED]!} />}
      {mode !== "health" && othersInUse && (
        <Key label={picked ? "Other jobs" : "No stage"} colour={surfaces.other} />
      )}
      {mode !== "health" && counts!.devicesInUse < counts!.devices && (
        <Key label="Idle" colour={surfaces.idle} />
      )}
      {(mode === "health" || counts!.devicesUnwell > 0) && (
        <>
          <Key {...AILMENTS[SceneHealth.CORDONED]!} />
          <Key {...AILMENTS[SceneHealth.UNHEALTHY]!} />
        </>
      )}
    </ul>
  );
}
