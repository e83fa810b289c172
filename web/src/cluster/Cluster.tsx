import { sentence } from "../format";
import { SceneMap } from "../map/SceneMap";
import { Empty, Loading } from "../parts/states";
import { param } from "../route";
import { useLiveScene } from "./live";
import { Sidebar } from "./Sidebar";

export function Cluster() {
  const job = param("job");
  const live = useLiveScene(job);
  const { atlas, lost } = live;
  if (lost && !atlas?.scene.nodes.length) {
    return (
      <main class="document">
        <Empty icon="warning" title="Disconnected">
          {sentence(lost.why)} Trying again…
        </Empty>
      </main>
    );
  }
  if (!atlas?.scene.nodes.length) {
    return (
      <main class="document">
        {atlas ? (
          <Empty icon="info" title="No accelerators yet">
            No node offers a GPU or an NPU. They appear here once a device plugin registers them.
            Meanwhile, try a layout in the <a href="#/workbench">workbench</a>.
          </Empty>
        ) : (
          <Loading what="the cluster" />
        )}
      </main>
    );
  }
  const picked = atlas.scene.jobs.find((each) => each.name === job);
  return (
    <main class={lost ? "split stale" : "split"}>
      <Sidebar atlas={atlas} picked={picked} current={live.job === job} lostBecause={lost?.why} />
      <SceneMap
        atlas={atlas}
        source={{ job }}
        picked={picked}
        defaultMode={picked && picked.stages > 1 ? "stage" : "job"}
      >
        <span class={lost ? "status lost floating" : "status floating"} role="status">
          {lost ? `Disconnected since ${lost.at.toLocaleTimeString()}. Trying again…` : "Live"}
        </span>
      </SceneMap>
    </main>
  );
}
