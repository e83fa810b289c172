import type { MessageInitShape } from "@bufbuild/protobuf";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { sentence } from "../format";
import type { SceneJob, SceneSourceSchema } from "../gen/extender/v1/scene_pb";
import { param, setParams } from "../route";
import { theme } from "../theme";
import type { Atlas } from "./atlas";
import { Canvas } from "./Canvas";
import { Colouring, type Mode, MODES } from "./colouring";
import { Details } from "./Details";
import { Legend } from "./Legend";
import { hiddenTraffic } from "./Traffic";

export type Source = MessageInitShape<typeof SceneSourceSchema>;

export function SceneMap(props: {
  atlas: Atlas;
  source: Source;
  modes?: readonly Mode[];
  defaultMode: Mode;
  picked?: SceneJob;
  children?: ComponentChildren;
}) {
  const { atlas, picked, modes = MODES } = props;
  const mode = modes.find((mode) => mode === param("colour")) ?? props.defaultMode;
  const colouring = useMemo(
    () => new Colouring(atlas, mode, theme.value, picked),
    [atlas, mode, theme.value, picked],
  );
  const wires = useMemo(() => {
    const hidden = hiddenTraffic();
    return atlas.wires.filter((wire) => !hidden.includes(wire.link.traffic));
  }, [atlas, param("hide")]);
  const selected = useMemo(() => atlas.find(param("target")), [atlas, param("target")]);
  return (
    <section class="map" aria-label="Map">
      <div class="map-bar">
        <div class="segments floating" role="group" aria-label="Colour by">
          {modes.map((each) => (
            <button aria-pressed={each === mode} onClick={() => setParams({ colour: each })}>
              {sentence(each)}
            </button>
          ))}
        </div>
        {props.children}
      </div>
      <Canvas colouring={colouring} wires={wires} selected={selected} />
      <Legend colouring={colouring} />
      {selected && (
        <Details key={param("target")} atlas={atlas} source={props.source} place={selected} />
      )}
    </section>
  );
}
